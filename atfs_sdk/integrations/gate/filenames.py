"""The name of an output, derived from the name of its input."""

import posixpath

from atfs_sdk.photos.formats import ensure_extension

MAX_FILENAME_BYTES = 255  # The limit of common file systems.
_DEFAULT_STEM = "upload"
SOURCE_ID_LENGTH = 12  # of the hash that distinguishes two inputs of one name


def make_output_name(upload_name: str | None, format: str) -> str:
    """Return `upload_name` with an extension of `format`, within `MAX_FILENAME_BYTES`.

    Directories are kept. A stem without a letter or digit is replaced, because frameworks strip
    the other characters and would store the file as ".jpg".
    """
    directory, separator, filename = (upload_name or "").rpartition("/")
    stem, extension = posixpath.splitext("_" + ensure_extension(filename or _DEFAULT_STEM, format))
    encoded_stem = stem[1:].encode(errors="replace")[: MAX_FILENAME_BYTES - len(extension)]
    stem = encoded_stem.decode(errors="ignore")
    if not any(character.isalnum() for character in stem):
        stem = _DEFAULT_STEM
    return directory + separator + stem + extension


def list_candidate_names(
    name: str, source_id: str, extension: str, needs_extension: bool
) -> list[str]:
    """Return an output's preferred name, and the name it gets if another input has that."""
    preferred = name + extension if needs_extension else name
    return [preferred, f"{name}.{source_id[:SOURCE_ID_LENGTH]}{extension}"]
