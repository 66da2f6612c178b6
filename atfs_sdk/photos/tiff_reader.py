"""Pillow's TIFF reader, corrected where it gives a wrong image or a misleading error."""

from PIL import TiffImagePlugin
from PIL.ExifTags import Base as Tag

from atfs_sdk.photos.containers import make_unsupported_error

_RAW, _DEFLATE = 1, 8
_COLORS = {0: "gray", 1: "gray", 2: "RGB", 3: "palette", 5: "CMYK", 6: "YCbCr", 8: "Lab", 9: "Lab"}


class TiffReader(TiffImagePlugin.TiffImageFile):
    """Decodes pages as stored. The caller applies their orientation."""

    is_planar = False

    def _setup(self) -> None:
        tags = self.tag_v2
        tags.pop(Tag.Orientation, None)
        if (
            Tag.InterColorProfile in tags
        ):  # Pillow warns if pages share one. The parser has read it.
            del tags[Tag.InterColorProfile]
        self.is_planar = tags.get(Tag.PlanarConfiguration) == 2
        if is_misread(self):  # Pillow hands a compressed page to libtiff, which reads the real tag.
            tags[Tag.Compression] = _DEFLATE
        try:
            super()._setup()
        except SyntaxError as error:
            if "pixel mode" not in str(error):
                raise
            bits = tags.get(Tag.BitsPerSample, (1,))[0]
            colors = _COLORS.get(tags.get(Tag.PhotometricInterpretation, 0), "special color")
            extra = " with alpha or further channels" if Tag.ExtraSamples in tags else ""
            sample_format = "floating-point " if 3 in tags.get(Tag.SampleFormat, ()) else ""
            raise make_unsupported_error(
                f"{bits}-bit {sample_format}{colors} TIFF{extra}"
            ) from error
        if self.is_planar and self.mode not in ("RGB", "RGBA", "CMYK") and len(self.getbands()) > 1:
            raise make_unsupported_error(f"{self.mode} TIFF that is stored in planes")

    def load_end(self) -> None:
        """Skip Pillow's transposition of the page, which fails on damaged EXIF."""


def is_misread(image: TiffImagePlugin.TiffImageFile) -> bool:
    """Whether Pillow's own decoder for uncompressed pages would decode `image` wrongly."""
    tags = image.tag_v2
    if not (sample_bits := tags.get(Tag.BitsPerSample, (1,))):
        raise ValueError("the BitsPerSample tag is empty")
    colors, bits = tags.get(Tag.PhotometricInterpretation), sample_bits[0]
    planar = tags.get(Tag.PlanarConfiguration) == 2 and (bits != 8 or colors not in (1, 2, 5))
    return tags.get(Tag.Compression, _RAW) == _RAW and planar
