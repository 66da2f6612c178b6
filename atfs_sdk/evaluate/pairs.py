"""Reading an original and its copy, and checking that they show one photo."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image, ImageFilter

from atfs_sdk.errors import BadImage
from atfs_sdk.evaluate.metrics import MIN_SIDE, compute_rms
from atfs_sdk.files import iter_files
from atfs_sdk.photos.alpha import flatten_on_white
from atfs_sdk.photos.decode import decode_file, decode_image
from atfs_sdk.photos.formats import identify_file
from atfs_sdk.photos.limits import File, Limits

_MAX_ASPECT_RATIO = 4


def read_pair(
    original: File | Image.Image, copy: File | Image.Image
) -> tuple[Image.Image, Image.Image]:
    """Decode both as RGB, at the copy's size."""
    limits = Limits()
    photos = [
        decode_image(source, limits)
        if isinstance(source, Image.Image)
        else decode_file(limits.read(source), limits)
        for source in (original, copy)
    ]
    if any(photo.frames[1:] for photo in photos):
        raise BadImage("Only still photos can be verified. Give one frame of each.")
    frames = [photo.frames[0] for photo in photos]
    if (frames[0].alpha is None) != (frames[1].alpha is None):
        frames = [flatten_on_white(frame) for frame in frames]
    first, second = (frame.image.convert("RGB") for frame in frames)
    short_side, long_side = sorted(second.size)
    if short_side < MIN_SIDE or long_side > _MAX_ASPECT_RATIO * short_side:
        raise BadImage(
            f"Verifying needs {MIN_SIDE} pixels a side, and at most {_MAX_ASPECT_RATIO}:1."
        )
    if abs(first.width * second.height / (first.height * second.width) - 1) > 0.01 + 1 / short_side:
        raise BadImage(
            "The two images differ in aspect ratio. Crop the original as the copy was cropped."
        )
    first = first.resize(second.size, Image.Resampling.LANCZOS)
    if not _is_same_scene(first, second):
        raise BadImage("These are two different photos.")
    return first, second


def _is_same_scene(first: Image.Image, second: Image.Image) -> bool:
    """Whether the thumbnails are nearly equal, or have the same edges in a different tone."""
    thumbnails = [
        image.convert("L").resize((32, 32), Image.Resampling.BOX) for image in (first, second)
    ]
    first_edges, second_edges = (
        (
            np.asarray(thumbnail, float) - np.asarray(thumbnail.filter(ImageFilter.BoxBlur(2)))
        ).ravel()
        for thumbnail in thumbnails
    )
    return compute_rms(*thumbnails) < 5 or first_edges @ second_edges > 0.85 * np.linalg.norm(
        first_edges
    ) * np.linalg.norm(second_edges)


def pair_directories(originals: Path, copies: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Yield each original, with the copies of its name. An extension may be appended or changed."""
    by_name, by_stem = {}, defaultdict(list)
    for path, name in iter_files(copies, originals):
        by_name[name] = path
        by_stem[str(PurePosixPath(name).with_suffix(""))].append(path)
    for path, name in iter_files(originals, copies):
        if identify_file(path) is None:
            continue
        exact = [by_name[name]] if name in by_name else []
        yield path, exact or by_stem[name] or by_stem[str(PurePosixPath(name).with_suffix(""))]
