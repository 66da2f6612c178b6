"""The return types of a protector's calls."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Setup:
    """The method that a protector runs, with its settings resolved.

    `backend` and `precision` name each one in use, joined by "+". `levels` is epsilon in 8-bit
    levels. `generator_id` identifies `network`, `target`, `masking` and `survive_jpeg`. `attack_id`
    identifies the preset and the extractors of the steps, and is empty without steps.
    """

    preset: str
    extractors: tuple[str, ...]
    steps: int
    backend: str
    device: str
    precision: str
    fingerprint: str
    levels: int = 0
    generator_id: str = ""
    attack_id: str = ""


@dataclass(frozen=True, kw_only=True)
class Report(Setup):
    """The setup and the measurements of one output.

    `largest_change` and `psnr` compare the decoded output with the input. For a large JPEG,
    `sampled` is True: they cover evenly spaced groups of rows, so another pixel may differ more.

    Attributes:
        quality: The codec quality that was requested, or None if it was automatic.
        face_count: The faces found, summed over all frames. None if no face embedder ran.
        identity_similarity: The highest cosine between a face's embeddings in the original and in
            the output as decoded. None if no face embedder ran, or `face_count` is 0.
    """

    seconds: float
    largest_change: int
    psnr: float
    sampled: bool = False
    quality: int | None = None
    face_count: int | None = None
    identity_similarity: float | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class EncodedFile:
    """An encoded image. `format` is Pillow's name for it, and `extension` starts with a dot."""

    data: bytes = field(repr=False)
    format: str
    content_type: str
    extension: str


@dataclass(frozen=True, kw_only=True)
class Result(EncodedFile):
    """A protected file."""

    report: Report


@dataclass(frozen=True, kw_only=True)
class Cleaned(EncodedFile):
    """A file that was cleaned, sized and converted, but is not protected."""

    notes: tuple[str, ...] = ()
