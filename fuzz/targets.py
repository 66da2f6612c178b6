"""The fuzzer's targets, and the seed files that it starts from."""

import io
from contextlib import suppress
from pathlib import Path

from PIL import Image, ImageCms, PngImagePlugin

from atfs_sdk.errors import BadImage
from atfs_sdk.photos import profiles, xmp
from atfs_sdk.photos.containers import PARSE_ERRORS, gif, heif, jpeg, png, tiff, webp
from atfs_sdk.photos.limits import Limits
from atfs_sdk.photos.metadata import ParsedMetadata

_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
_HEIC = Path(__file__).parents[1] / "tests" / "photos" / "turned.heic"


def _fuzz_heif(data: bytes) -> None:
    if clap := heif.parse_container(data, Limits()).info.get("clap"):
        left, top, right, bottom = heif.get_clean_aperture(clap, (64, 48))
        assert 0 <= left < right <= 64 and 0 <= top < bottom <= 48


def _fuzz_profile(data: bytes) -> None:
    assert len(profiles.sanitize_profile(data)) <= 3 * len(data) + 1024


def _fuzz_metadata(data: bytes) -> None:
    """The allowed properties can be serialized, and parse to the same names."""
    allowed = ParsedMetadata({"xmp": data, "iptc": data, "exif": data}).allowed.xmp
    assert xmp.parse_packet(xmp.serialize_packet(allowed))[0].keys() <= allowed.keys()


TARGETS = {
    "jpeg": lambda data: jpeg.parse_container(data, Limits()),
    "png": lambda data: png.parse_container(data, Limits()),
    "gif": lambda data: gif.parse_container(data, Limits()),
    "webp": lambda data: webp.parse_container(data, Limits()),
    "tiff": lambda data: tiff.parse_container(data, Limits()),
    "heif": _fuzz_heif,
    "profile": _fuzz_profile,
    "metadata": _fuzz_metadata,
}


def run_target(name: str, data: bytes) -> None:
    with suppress(BadImage, *PARSE_ERRORS):
        TARGETS[name](data)


def make_seeds(name: str) -> list[bytes]:
    exif = Image.Exif()
    exif.update({274: 6, 282: 72, 283: 72, 315: "An author"})
    if name == "profile":
        return [_PROFILE, *(_PROFILE.replace(b"para", t) for t in (b"mAB ", b"mft2", b"curv"))]
    if name == "metadata":
        owner = {
            "plus:Licensor": [{"plus:LicensorName": "A"}],
            "cc:license": xmp.make_text_items("a"),
        }
        terms = {"xmpRights:UsageTerms": [{"": "Ask", "xml:lang": "en"}]}
        return [
            xmp.serialize_packet(owner | terms),
            exif.tobytes(),
            b"\x1c\x02\x6e\0\x04Wire\x1c\x02\x50\0\x01A",
        ]
    first = Image.radial_gradient("L").resize((9, 7)).convert("RGB")
    text = PngImagePlugin.PngInfo()
    text.add_text("Author", "An author", zip=True)
    text.add_text("Raw profile type exif", "\nexif\n 2\n4d4d\n")
    text.add_itxt("XML:com.adobe.xmp", "<x/>", zip=True)
    tagged = {"exif": exif, "xmp": b"<x/>", "icc_profile": _PROFILE, "pnginfo": text}
    several = {"save_all": True, "append_images": [first.rotate(90)], "duration": 50, "loop": 2}
    choices = [{}, tagged | {"dpi": (72, 72)}, {"progressive": True} if name == "jpeg" else several]
    files = [_HEIC.read_bytes()] if name == "heif" else []
    for options in [*choices, {"lossless": True, "big_tiff": True, "comment": b"text"}]:
        first.save(file := io.BytesIO(), "AVIF" if name == "heif" else name, **options)
        files.append(file.getvalue())
    return files
