"""Labeled images, side by side."""

from collections.abc import Mapping, Sequence

from PIL import Image, ImageDraw, ImageFont

_LABEL_HEIGHT = 26
_GAP = 6


def create_contact_sheet(rows: Sequence[Mapping[str, Image.Image]]) -> Image.Image:
    """Place each image at its own size, because resizing would hide a perturbation."""
    width = max(image.width for row in rows for image in row.values()) + _GAP
    heights = [max(image.height for image in row.values()) + _LABEL_HEIGHT for row in rows]
    sheet = Image.new("RGB", (width * max(map(len, rows)) - _GAP, sum(heights)), "white")
    draw, font, top = ImageDraw.Draw(sheet), ImageFont.load_default(14), 0
    for row, height in zip(rows, heights, strict=True):
        for column, (label, image) in enumerate(row.items()):
            draw.text((column * width + 2, top + 6), label, "black", font)
            sheet.paste(image, (column * width, top + _LABEL_HEIGHT))
        top += height
    return sheet
