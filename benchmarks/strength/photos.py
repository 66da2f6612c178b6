"""The photos of a table, as they would be uploaded."""

import io
from dataclasses import dataclass

from PIL import Image, ImageOps

from atfs_sdk.evaluate.distortions import downscale_image
from benchmarks.common import encode_image


@dataclass(frozen=True)
class Uploads:
    """The photos of a table, and the format in which they are uploaded.

    Attributes:
        names: File names without their extensions. With none, it is every labeled portrait.
        side: Each is downscaled to this short side.
        jpeg: It is uploaded as a JPEG of this quality, or else as a PNG.
    """

    names: tuple[str, ...]
    side: int
    jpeg: int | None = None

    def encode_file(self, path):
        photo = downscale_image(ImageOps.exif_transpose(Image.open(path)).convert("RGB"), self.side)
        photo.info = {}
        return encode_image(photo, quality=self.jpeg) if self.jpeg else encode_image(photo, "PNG")

    def __str__(self):
        names = ", ".join(f"`{name}`" for name in self.names) or "every labelled portrait"
        format_name = f"JPEG {self.jpeg}" if self.jpeg else "PNG"
        return f"{names}, as {format_name} with a short side of at most {self.side}"


def decode_image(data):
    return Image.open(io.BytesIO(data)).convert("RGB")


def find_photo(name, directories):
    """A directory named `references` holds other photos of the same people and names."""
    paths = (path for directory in directories for path in directory.rglob("*"))
    matches = [path for path in paths if path.stem == name and path.parent.name != "references"]
    if len(matches) != 1:
        raise SystemExit(f"--photos holds {len(matches)} files named {name}, and not one.")
    return matches[0]
