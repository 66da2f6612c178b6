"""The PIL image for several pages. It is imported on first use, since TIFF's plugin is large."""

from PIL import TiffImagePlugin

from atfs_sdk.photos.pil import ProtectedImage


class ProtectedPages(ProtectedImage, TiffImagePlugin.TiffImageFile):
    """A protected TIFF with several pages."""
