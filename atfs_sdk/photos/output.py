"""Chooses a photo's output format, and converts the photo for it before protection."""

from dataclasses import dataclass, field, replace

from PIL import Image, ImageChops

from atfs_sdk.errors import BadImage, ConfigurationError
from atfs_sdk.photos import xmp
from atfs_sdk.photos.alpha import flatten_on_white
from atfs_sdk.photos.color import convert_to_srgb
from atfs_sdk.photos.formats import WRITABLE_FORMATS
from atfs_sdk.photos.photo import Frame, Photo
from atfs_sdk.photos.sizes import FULL_SIZE, Size, plan_fit

_MAX_SIDES = {"JPEG": 65_500, "WEBP": 16_383, "AVIF": 32_768, "GIF": 65_535}
_MAX_PIXELS = {"WEBP": 50_000_000, "AVIF": 50_000_000}  # beyond, their encoders need over 4 GB


@dataclass(frozen=True, kw_only=True)
class OutputSettings:
    """The settings that a protector applies to every output, apart from the perturbation."""

    max_side: int | None = field(default=None, metadata={"help": "The maximum width and height."})
    output_format: str | None = field(
        default=None, metadata={"help": "JPEG, PNG, WEBP, AVIF, TIFF or BMP."}
    )
    quality: int | None = field(default=None, metadata={"help": "1 to 100, for lossy formats."})
    mark_no_ai_training: bool = field(
        default=False, metadata={"help": "Write IPTC's flag on outputs."}
    )
    embed_record: bool = field(
        default=True, metadata={"help": "Record in each output how it was protected."}
    )

    def resolve_size(self, size: Size | None) -> Size:
        """Return `size` limited to `max_side`, with its format and quality. None is full size."""
        size = size or FULL_SIZE
        width, height, max_side = size.width, size.height, self.max_side or FULL_SIZE.width
        if size.crop and max(width, height) > max_side:
            width, height = plan_fit((width, height), Size(max_side, max_side))[0]
        format, quality = size.format or self.output_format, size.quality or self.quality
        if format == "BMP" and self.mark_no_ai_training:
            raise ConfigurationError("BMP cannot carry the flag of mark_no_ai_training.")
        return Size(min(width, max_side), min(height, max_side), size.crop, format, quality)

    def mark_photo(self, photo: Photo) -> Photo:
        if not self.mark_no_ai_training:
            return photo
        metadata = replace(photo.metadata, xmp=xmp.add_training_prohibition(photo.metadata.xmp))
        return replace(photo, metadata=metadata)


def validate_output_format(name: object) -> str:
    """Validate the output format `name`, and return Pillow's name for it."""
    choices = [format for format in WRITABLE_FORMATS if format != "GIF"]
    format = str(name).upper().replace("JPG", "JPEG")
    if format not in choices:
        raise ConfigurationError(f"The output format must be one of {choices}, not {name!r}.")
    return format


def convert_for_format(photo: Photo, requested: str | None) -> tuple[Photo, str]:
    """Return `photo` converted for the `requested` or default output format, and that format."""
    if requested and (feature := _find_unsupported_feature(photo, requested)):
        raise BadImage(f"{requested} cannot hold this image's {feature}. Change output_format.")
    transparent = _is_transparent(photo)
    format, notes = (requested, []) if requested else _choose_format(photo, transparent)
    if format in ("JPEG", "BMP") and transparent:
        notes.append(f"{format} has no transparency, so the image was put on white.")
    if format in ("BMP", "GIF") and photo.metadata.has_rights:
        notes.append(f"{format} has no metadata, so the credits, license and flags were dropped.")

    def convert_frame(frame: Frame) -> Frame:
        if not transparent and format in ("JPEG", "BMP", "GIF", "AVIF"):
            frame = replace(frame, alpha=None)
        if format in ("JPEG", "BMP"):
            frame = flatten_on_white(frame)
        if format in ("BMP", "GIF") or (format in ("WEBP", "AVIF") and frame.image.mode == "L"):
            frame = convert_to_srgb(frame)
        return replace(frame, image=frame.image.convert("L")) if format == "GIF" else frame

    photo = replace(photo, frames=[convert_frame(frame) for frame in photo.frames])
    return unify_frames(photo.with_notes(*notes)), format


def unify_frames(photo: Photo) -> Photo:
    """Return `photo` with animation frames of one mode and size, and repeats merged."""
    if photo.loop_count is None:
        return photo
    return replace(photo, frames=_merge_repeats(_unify_modes(photo.frames)))


def _choose_format(photo: Photo, transparent: bool) -> tuple[str, list[str]]:
    """Return the input's format if it can store the perturbation, or else JPEG or PNG."""
    input_format = photo.format or "PNG"
    first = photo.frames[0]
    if input_format == "HEIF":
        reason = "HEIC cannot be written"
    elif input_format == "GIF" and (transparent or not all(map(_is_gray, photo.frames))):
        reason = "GIF has too few colors to hold the protection"
    elif input_format in ("JPEG", "BMP") and (
        transparent or (input_format == "BMP" and first.profile)
    ):
        reason = f"{input_format} cannot hold this image's transparency or profile"
    elif input_format in ("GIF", "BMP") and photo.metadata.has_rights:
        reason = f"{input_format} cannot be written with this image's credits, license or flags"
    elif feature := _find_unsupported_feature(photo, input_format):
        reason = f"{input_format} cannot be written with this image's {feature}"
    else:
        return input_format, []
    lossy = input_format in ("HEIF", "AVIF", "WEBP") and not photo.lossless and not transparent
    format = "JPEG" if lossy and not _find_unsupported_feature(photo, "JPEG") else "PNG"
    return format, [f"{reason}, so the output is {format}."]


def _find_unsupported_feature(photo: Photo, format: str) -> str | None:
    width, height = photo.frames[0].image.size
    if photo.loop_count is not None and format in ("JPEG", "BMP", "TIFF"):
        return "animation"
    if photo.loop_count is None and photo.frames[1:] and format != "TIFF":
        return "pages"
    too_long = max(width, height) > _MAX_SIDES.get(format, 2**31)
    return "size" if too_long or width * height > _MAX_PIXELS.get(format, 2**62) else None


def _is_transparent(photo: Photo) -> bool:
    return any(f.alpha is not None and f.alpha.getextrema() != (255, 255) for f in photo.frames)


def _is_gray(frame: Frame) -> bool:
    if frame.image.mode == "L":
        return True
    gray = frame.image.convert("L").convert(frame.image.mode)
    return ImageChops.difference(frame.image, gray).getbbox() is None


def _unify_modes(frames: list[Frame]) -> list[Frame]:
    """Give all `frames` the same mode and size, as animation encoders require."""
    mode = "RGB" if any(frame.image.mode == "RGB" for frame in frames) else "L"
    has_alpha = any(frame.alpha is not None for frame in frames)
    canvas = (0, 0, *frames[-1].image.size)
    unified = []
    for frame in frames:
        alpha = (frame.alpha or Image.new("L", frame.image.size, 255)) if has_alpha else None
        if frame.image.mode != mode or frame.image.size != canvas[2:]:
            frame = replace(frame, image=frame.image.convert(mode).crop(canvas))
            alpha = alpha and alpha.crop(canvas)
        unified.append(replace(frame, alpha=alpha))
    return unified


def _merge_repeats(frames: list[Frame]) -> list[Frame]:
    """Merge each frame that repeats the previous one into it, as the encoders would."""
    merged = frames[:1]
    for frame in frames[1:]:
        if (frame.image, frame.alpha) == (merged[-1].image, merged[-1].alpha):
            # Browsers show a frame of 10 ms or less for 100.
            durations = [100 if f.duration <= 10 else f.duration for f in (merged[-1], frame)]
            merged[-1] = replace(frame, duration=sum(durations))
        else:
            merged.append(frame)
    return merged
