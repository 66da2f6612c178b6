"""Stage 3: turns decoded frames into a `Photo`, as a viewer would display them."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from operator import methodcaller

from PIL import Image

from atfs_sdk.photos import color
from atfs_sdk.photos.alpha import fill_hidden_pixels, has_hidden_content
from atfs_sdk.photos.containers import Container, Disposal, Dropped
from atfs_sdk.photos.metadata import describe_dropped, get_transpose, normalize_dpi
from atfs_sdk.photos.photo import Frame, Metadata, Photo, Reduction
from atfs_sdk.photos.probe import Probe
from atfs_sdk.photos.readers import DecodedFrame

_MAX_LOOP_COUNT = 65_535


def normalize_frames(probe: Probe, decoded_frames: Iterable[DecodedFrame]) -> Photo:
    """Convert the color of `decoded_frames`, then composite, crop and orient them."""
    container = probe.container
    dropped = container.dropped | probe.metadata.dropped
    if container.crop and container.crop != (0, 0, *container.sizes[0]):
        dropped.add(Dropped.CROPPED)
    compositor = _Compositor(container) if container.placements else None
    frames, notes = [], []
    for decoded in decoded_frames:
        duration = decoded.image.info.get("duration") or 0
        color_info = replace(probe.get_color_info(decoded.profile), low_bytes=decoded.low_bytes)
        frame, color_notes = color.convert_to_frame(
            decoded.image, color_info, dropped, shared=decoded.shared
        )
        notes += color_notes
        frame = compositor.draw(frame) if compositor else replace(frame, duration=duration)
        if container.crop:
            frame = _map_planes(frame, methodcaller("crop", container.crop))
        transpose = get_transpose(decoded.orientation or probe.metadata.orientation)
        del decoded  # This frees the decoder's own copy of the pixels.
        if transpose is not None:
            frame = _map_planes(frame, methodcaller("transpose", transpose))
        if Dropped.HIDDEN not in dropped and has_hidden_content(frame):
            dropped.add(Dropped.HIDDEN)
        frames.append(fill_hidden_pixels(frame))
    loop_count = container.loop_count if frames[1:] else None
    page_dpis = tuple(normalize_dpi(page.dpi, page.orientation) for page in container.pages)
    metadata = _get_metadata(probe)
    return Photo(
        frames,
        container.format or None,
        replace(metadata, dpi=page_dpis[0]) if page_dpis else metadata,
        loop_count=loop_count and min(loop_count, _MAX_LOOP_COUNT),
        lossless=container.lossless,
        progressive=container.progressive,
        page_dpis=page_dpis,
        file_size=sum(map(len, container.streams)) or None,
        reduction=_get_reduction(probe) if probe.decode_scale > 1 else None,
    ).with_notes(*notes, *describe_dropped(dropped))


class _Compositor:
    """Draws the frames of an APNG or GIF as browsers do. Pillow gets their alpha wrong."""

    def __init__(self, container: Container) -> None:
        self._placements = iter(container.placements)
        self._keeps_opaque_alpha = container.format == "PNG"
        self._canvas = Image.new("RGBA", container.sizes[0])
        self._mode = "L"

    def draw(self, part: Frame) -> Frame:
        """Draw the next `part`, and return the whole canvas before that part's disposal."""
        canvas = self._canvas
        box, duration, disposal, blends = next(self._placements)
        previous = canvas.crop(box) if disposal == Disposal.RESTORE else None
        if blends and part.alpha is not None:
            canvas.alpha_composite(part.merge_alpha().convert("RGBA"), box[:2])
        else:
            canvas.paste(part.merge_alpha().convert("RGBA"), box[:2])
        if part.image.mode == "RGB":
            self._mode = "RGB"
        alpha = canvas.getchannel("A")
        has_alpha = self._keeps_opaque_alpha and part.alpha is not None
        has_alpha = has_alpha or alpha.getextrema() != (255, 255)
        frame = Frame(
            canvas.convert(self._mode), alpha if has_alpha else None, part.profile, duration
        )
        if disposal in (Disposal.CLEAR, Disposal.RESTORE):
            canvas.paste(previous or (0, 0, 0, 0), box)
        return frame


def _map_planes(frame: Frame, function: Callable[[Image.Image], Image.Image]) -> Frame:
    return replace(frame, image=function(frame.image), alpha=frame.alpha and function(frame.alpha))


def _get_metadata(probe: Probe) -> Metadata:
    """Return the allowed metadata, with a PNG's color chunks unless something overrides them."""
    container, chunks = probe.container, probe.container.png_color
    if container.code_points or container.info.get("icc_profile"):
        return probe.metadata.allowed
    if chunks and color.is_unusual_gamma(container.gamma):  # It has been applied to the pixels.
        chunks = chunks | {b"gAMA": round(color.STANDARD_GAMMA * 100_000).to_bytes(4)}
    return replace(probe.metadata.allowed, png_color=chunks)


def _get_reduction(probe: Probe) -> Reduction:
    """The decoder pads the right and bottom edges, and the orientation moves that padding."""
    (width, height), factor = probe.upright_size, probe.decode_scale
    left = -width % factor if probe.metadata.orientation in (2, 3, 6, 7) else 0
    top = -height % factor if probe.metadata.orientation in (3, 4, 7, 8) else 0
    return Reduction((width, height), factor, (left, top))
