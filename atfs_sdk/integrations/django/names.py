"""The names under which a photo and its sizes are stored.

Layout 2 stores a photo as `DIRECTORY/STEM_v2TOKEN.EXT`. The token makes the name unique, also on a
storage that overwrites and after a deletion. Layout 1 had no token.

In both layouts a size is `DIRECTORY/sizes/LABEL/FILE_NAME`, with an extension appended if its
format is not the photo's. Layout 2 gives a TIFF or BMP photo WebP sizes.
"""

import base64
import posixpath
import re
import secrets

from atfs_sdk.errors import ConfigurationError
from atfs_sdk.photos.formats import WRITABLE_FORMATS
from atfs_sdk.photos.sizes import Size

EXTENSION_FORMATS = {
    extension: format
    for format, file_type in WRITABLE_FORMATS.items()
    for extension in file_type.extensions
}
_TOKEN_LENGTH = 12
_TOKEN_SUFFIX = re.compile(rf"_v2[a-z2-7]{{{_TOKEN_LENGTH}}}$")
_MAX_EXTENSION_LENGTH = max(map(len, EXTENSION_FORMATS))
_MAX_STEM_BYTES = 200  # leaves room for the token and two extensions within 255 bytes
_FALLBACK_STEM = "photo"


def make_token(entropy: bytes | None = None) -> str:
    """Return 60 bits of `entropy`, or random ones, as lowercase base 32."""
    return base64.b32encode(entropy or secrets.token_bytes())[:_TOKEN_LENGTH].decode().lower()


def split_extension(name: str) -> tuple[str, str]:
    """Split off an image extension. Unlike `splitext`, this finds the one in `photos/.jpg`."""
    root, dot, extension = name.rpartition(".")
    return (root, dot + extension) if (dot + extension).lower() in EXTENSION_FORMATS else (name, "")


def has_token(name: str) -> bool:
    return _TOKEN_SUFFIX.search(split_extension(name)[0]) is not None


def make_unique_root(name: str, token: str, max_length: int | None) -> str:
    """Return `name` with `token` and without its extension. Any extension fits in `max_length`."""
    directory, stem = posixpath.split(split_extension(name.replace("\\", "/"))[0])
    stem = _TOKEN_SUFFIX.sub("", stem).strip(". ") or _FALLBACK_STEM
    stem = stem.encode(errors="ignore")[:_MAX_STEM_BYTES].decode(errors="ignore")
    suffix = f"_v2{token}"
    if max_length is not None:
        min_length = len(posixpath.join(directory, suffix)) + _MAX_EXTENSION_LENGTH
        if min_length > max_length:
            raise ConfigurationError(
                f"A unique name in {directory!r} needs {min_length} characters, but the field has "
                f"max_length={max_length}. Increase max_length or shorten upload_to."
            )
        stem = stem[: max_length - min_length]
    return posixpath.join(directory, stem + suffix)


def get_extension(name: str, format: str) -> str:
    """Return the extension of `name` if it is one of `format`, or else the format's default."""
    extension = split_extension(name)[1].lower()
    extensions = WRITABLE_FORMATS[format].extensions
    return extension if extension in extensions else extensions[0]


def make_unique_name(name: str, format: str, max_length: int | None) -> str:
    return make_unique_root(name, make_token(), max_length) + get_extension(name, format)


def get_web_format(format: str | None) -> str | None:
    """Return the format for the sizes of a photo in `format`, or None if that format serves."""
    return "WEBP" if format in ("TIFF", "BMP") else None


def get_format(name: str) -> str | None:
    return EXTENSION_FORMATS.get(split_extension(name)[1].lower())


def get_size_format(name: str, size: Size) -> str | None:
    """Return the format of one size of the photo `name`, or None if it is the photo's own."""
    return size.format or (get_web_format(get_format(name)) if has_token(name) else None)


def get_sizes_directory(name: str) -> str:
    return posixpath.join(posixpath.dirname(name), "sizes")


def get_size_name(name: str, label: str, size: Size) -> str:
    format = get_size_format(name, size)
    file_name = posixpath.basename(name) + (
        WRITABLE_FORMATS[format].extensions[0] if format else ""
    )
    return posixpath.join(get_sizes_directory(name), label, file_name)
