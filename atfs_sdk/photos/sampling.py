"""Small samples of a photo, on which a codec's behavior can be measured cheaply."""

from PIL import Image

from atfs_sdk.photos.photo import Frame, Photo

_TILE_SIDE = 64  # A multiple of every codec's block size.
_TILES_PER_SIDE = 5
_MAX_FRAMES = 3


def sample_photo(photo: Photo) -> Photo:
    """Return a mosaic of evenly spaced tiles from each of the first frames, without metadata."""
    frames = [
        Frame(
            _make_mosaic(frame.image),
            frame.alpha and _make_mosaic(frame.alpha),
            duration=frame.duration,
        )
        for frame in photo.frames[:_MAX_FRAMES]
    ]
    return Photo(frames, loop_count=photo.loop_count)


def stack_bands(image: Image.Image, tops: list[int] | range, row_count: int) -> Image.Image:
    """Concatenate the full-width bands of `row_count` rows that start at `tops`."""
    stack = Image.new(image.mode, (image.width, row_count * len(tops)))
    for index, top in enumerate(tops):
        stack.paste(image.crop((0, top, image.width, top + row_count)), (0, index * row_count))
    return stack


def _make_mosaic(image: Image.Image) -> Image.Image:
    (lefts, width), (tops, height) = map(_choose_spans, image.size)
    mosaic = Image.new(image.mode, (width * len(lefts), height * len(tops)))
    for row, top in enumerate(tops):
        for column, left in enumerate(lefts):
            tile = image.crop((left, top, left + width, top + height))
            mosaic.paste(tile, (column * width, row * height))
    return mosaic


def _choose_spans(length: int) -> tuple[list[int], int]:
    """Return the tiles' offsets along a side of `length` pixels, and their common length."""
    tile_count = length // _TILE_SIDE
    if tile_count <= _TILES_PER_SIDE:
        return [0], length
    step = tile_count / _TILES_PER_SIDE
    return [int((index + 0.5) * step) * _TILE_SIDE for index in range(_TILES_PER_SIDE)], _TILE_SIDE
