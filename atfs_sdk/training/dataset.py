"""The training photos."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from PIL import Image

from atfs_sdk.errors import BadImage
from atfs_sdk.files import RECEIPTS_DIRECTORY, iter_files
from atfs_sdk.photos.decode import decode_file
from atfs_sdk.photos.formats import READABLE_FORMATS, identify_file
from atfs_sdk.photos.limits import Limits

_MAX_SHORT_SIDE = 1024


class PhotoDataset(Sequence[Image.Image]):
    """The readable photos under `directory`, decoded on access."""

    def __init__(self, directory: Path) -> None:
        paths = (path for path, _ in iter_files(directory, directory / RECEIPTS_DIRECTORY))
        self._paths = [path for path in paths if identify_file(path) in READABLE_FORMATS]
        self._load_photo = lru_cache(128)(_load_photo)

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: Any) -> Any:
        return self._load_photo(self._paths[index])


def _load_photo(path: Path) -> Image.Image:
    try:
        image = decode_file(Limits().read(path), Limits()).frames[0].image.convert("RGB")
    except BadImage as error:
        raise BadImage(f"{path}: {error} Remove it, and run again to resume.") from error
    max_side = _MAX_SHORT_SIDE * max(image.size) // min(image.size)
    image.thumbnail((max_side, max_side), Image.Resampling.LANCZOS)
    return image
