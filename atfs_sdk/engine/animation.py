"""Perturbs an animation's frames, and reuses the result wherever a frame has not changed."""

import hashlib
from collections.abc import Generator, Sequence

from PIL import Image, ImageChops

from atfs_sdk.engine.run import Engine, OnStep

_Corners = tuple[int, int, int, int]  # left, top, right, bottom

# In pixels at the generator's resolution.
_CONTEXT, _ALIGNMENT, _MIN_REGION_SIDE = 16, 16, 96
_MAX_REGION_FRACTION = 0.8


def perturb_animation(
    engine: Engine, images: Sequence[Image.Image], seed: int, on_step: OnStep
) -> Generator[tuple[Image.Image, list[str]]]:
    """Yield each of `images`, protected, with its notes. All have one size and mode.

    Frames share `seed` and one region, and so their noise: averaging them does not cancel it.
    """
    first_result, notes = engine.perturb(images[0], seed, on_step)
    yield first_result, notes
    results = {_hash_pixels(images[0]): first_result}
    changed_box, scale = _find_changed_box(images), engine.get_local_scale(first_result.size)
    region = _add_context(changed_box, first_result.size, scale) if changed_box and scale else None
    for image in images[1:]:
        if (key := _hash_pixels(image)) in results:
            yield results[key], []
            continue
        if changed_box and region and scale:
            patch = Image.new(image.mode, image.size)
            patch.paste(engine.perturb_region(image.crop(region), scale, seed), region)
            results[key] = first_result.copy()
            results[key].paste(patch.crop(changed_box), changed_box)
        else:
            results[key], notes = engine.perturb(image, seed, on_step)
        yield results[key], notes


def _hash_pixels(image: Image.Image) -> bytes:
    return hashlib.sha256(image.tobytes()).digest()


def _find_changed_box(images: Sequence[Image.Image]) -> _Corners | None:
    """Return the smallest box outside which all `images` are equal."""
    differences = (ImageChops.difference(images[0], image) for image in images[1:])
    boxes = [box for difference in differences if (box := difference.getbbox())]
    if not boxes:
        return None
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


def _add_context(box: _Corners, size: tuple[int, int], scale: float) -> _Corners | None:
    """Return the region that the generator needs for `box`, or None if it is most of the frame."""
    context, alignment, min_side = (
        round(length / scale) for length in (_CONTEXT, _ALIGNMENT, _MIN_REGION_SIDE)
    )

    def expand_range(start: int, end: int, length: int) -> tuple[int, int]:
        start = max(min(start - context, length - min_side), 0) // alignment * alignment
        end = max(end + context, start + min_side)
        return start, min(end + -end % alignment, length)

    (left, right) = expand_range(box[0], box[2], size[0])
    (top, bottom) = expand_range(box[1], box[3], size[1])
    is_small = (right - left) * (bottom - top) <= _MAX_REGION_FRACTION * size[0] * size[1]
    return (left, top, right, bottom) if is_small else None
