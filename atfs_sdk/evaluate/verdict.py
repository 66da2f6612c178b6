"""Whether a photo is protected.

Its round trip must be clearly worse than that of plain noise, or its faces must be unrecognizable.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from PIL import Image

from atfs_sdk.errors import AtfsError, BadImage, ConfigurationError
from atfs_sdk.evaluate.comparison import Comparison, RoundTripTrial, compute_feature_margin
from atfs_sdk.evaluate.contact_sheet import create_contact_sheet
from atfs_sdk.evaluate.distortions import distort, downscale_image, get_geometric_distortion
from atfs_sdk.evaluate.identity import IdentityComparison, compare_identities
from atfs_sdk.evaluate.pairs import pair_directories, read_pair
from atfs_sdk.evaluate.visibility import Visibility, measure_visibility
from atfs_sdk.extractors import NAMED, Extractor, FaceEmbedder
from atfs_sdk.extras import has_extra, require_extra
from atfs_sdk.gradient.face_boxes import find_faces
from atfs_sdk.photos.limits import File
from atfs_sdk.settings import resolve_extractors

MEANING = (
    "A pass shows that this file disturbs the first model more than noise of the same strength "
    "does; it does not show that an edit will fail, or that the protection cannot be removed."
)
IDENTITY_MEANING = (
    "A pass shows that the first model no longer matches these faces to the original's; it does "
    "not show that another face model will fail, or that the protection cannot be removed."
)
DOWNSCALED = "12% smaller"
MIN_RESIDUAL_MARGIN_DB = 1.0  # dB; a margin under this is no better than noise

_DOWNSCALE_FACTOR = 0.88

Pair = tuple[Image.Image, Image.Image]


@dataclass(frozen=True)
class Verdict:
    """The result of `verify`.

    Attributes:
        comparisons: The round trips of each model with a decoder, starting with the file as given.
        identities: The same for each face embedder. It is empty if the photo has no face.
        deciding: The first comparison of the first model that has one in either list.
        features: The margin in dB of each model that has no decoder.
        visibility: How visible the perturbation is.
    """

    comparisons: tuple[Comparison, ...]
    features: Mapping[str, float]
    visibility: Visibility
    sheet: Image.Image = field(repr=False)
    identities: tuple[IdentityComparison, ...]
    deciding: Comparison | IdentityComparison

    @property
    def passed(self) -> bool:
        return self.deciding.passed

    @property
    def meaning(self) -> str:
        """What a pass shows, and what it does not."""
        return MEANING if isinstance(self.deciding, Comparison) else IDENTITY_MEANING

    @property
    def downscaled(self) -> Comparison | None:
        """The deciding model's result at a 12% smaller size. It is run only after a pass."""
        return next(
            (comparison for comparison in self.comparisons if comparison.after == DOWNSCALED), None
        )

    @property
    def fragile(self) -> bool:
        """Whether it passes, but a 12% downscale leaves no more effect than noise has."""
        return self.downscaled is not None and self.downscaled.margin < MIN_RESIDUAL_MARGIN_DB


def list_installed_models() -> list[Extractor]:
    """Return SD, which is downloaded if needed, and every other named model that is on disk.

    Face embedders come first, so they decide for a photo with a face.
    """
    models = [
        model
        for name, model in NAMED.items()
        if has_extra("identity" if isinstance(model, FaceEmbedder) else "torch")
        and (name == "sd" or model.is_installed())
    ]
    return sorted(models, key=lambda model: not isinstance(model, FaceEmbedder))


def verify(
    original: File | Image.Image,
    protected: File | Image.Image,
    *,
    models: Sequence[str | Extractor] | None = None,
    after: Sequence[str] = ("jpeg90", "jpeg75", "resize50"),
    device: str | None = None,
) -> Verdict:
    """Compare on each of `models`, or on every installed one.

    The first with a decoder decides, unless a face embedder comes before it and finds a face.
    The first with a decoder, and each embedder, also run after each distortion in `after`.
    """
    extractors = (
        list_installed_models()
        if models is None
        else [model for model, _ in resolve_extractors(models)]
    )
    editors = [model for model in extractors if model.has_round_trip]
    embedders = [model for model in extractors if isinstance(model, FaceEmbedder)]
    if not editors and not embedders:
        raise ConfigurationError(
            'models must list one that has a decoder, such as "sd", or a face embedder.'
        )
    if geometric := [
        distortion for distortion in after if get_geometric_distortion(distortion) != "direct"
    ]:
        raise ConfigurationError(
            f"after cannot hold {geometric[0]!r}. Apply it to the copy before verifying."
        )
    clean, copy = read_pair(original, protected)
    distorted = {
        distortion: distort(copy, distortion) for distortion in after if distortion != "direct"
    }
    comparisons, identities, rows = [], [], []
    for embedder in embedders:
        results, crops = compare_identities(embedder, clean, copy, ["direct", *distorted])
        identities += results
        rows += [crops] if crops else []
    if not identities and not editors:
        raise BadImage("No face was found, so a face embedder has nothing to verify.")
    deciding_model = next(
        model for model in extractors if model in editors or (identities and model in embedders)
    )
    for model in editors:
        pair = _apply_framing(model, clean, copy)
        trial = RoundTripTrial(model, *pair, device)
        direct, images = trial.compare("direct", pair[1])
        comparisons.append(direct)
        rows.append(images)
        if model is editors[0]:
            comparisons += (
                [_compare_downscaled(model, pair, device)]
                if direct.passed and model is deciding_model
                else []
            )
            for distortion, version in distorted.items():
                comparisons.append(
                    trial.compare(distortion, _apply_framing(model, clean, version)[1], distortion)[
                        0
                    ]
                )
    features = {
        model.name: compute_feature_margin(model, *_apply_framing(model, clean, copy), device)
        for model in extractors
        if not model.has_round_trip and model not in embedders
    }
    return Verdict(
        comparisons=tuple(comparisons),
        features=features,
        visibility=measure_visibility(clean, copy),
        sheet=create_contact_sheet(rows),
        identities=tuple(identities),
        deciding=identities[0] if deciding_model in embedders else comparisons[0],
    )


def _apply_framing(model: Extractor, clean: Image.Image, copy: Image.Image) -> Pair:
    """Frame both as the model's editor does. A face editor takes the original's largest face."""
    if model.face:
        require_extra("faces", f"The face extractor {model.name!r}")
        if faces := find_faces(clean):
            box = faces[0].corners
            clean, copy = clean.crop(box), copy.crop(box)
    return model.framed(clean), model.framed(copy)


def _compare_downscaled(model: Extractor, pair: Pair, device: str | None) -> Comparison:
    size = pair[0].size
    clean, copy = (
        downscale_image(image, round(min(size) * _DOWNSCALE_FACTOR), model.multiple)
        for image in pair
    )
    if model.fixed_size:
        clean, copy = model.framed(clean), model.framed(copy)
    return RoundTripTrial(model, clean, copy, device).compare(DOWNSCALED, copy)[0]


def verify_directories(
    originals: str | Path, protected: str | Path, **options: Any
) -> Iterator[tuple[Path, Verdict | AtfsError]]:
    """Yield each original's verdict, or its error. `options` are those of `verify`."""
    for original, copies in pair_directories(Path(originals), Path(protected)):
        try:
            if len(copies) != 1:
                raise BadImage(f"{len(copies)} files in {protected} are named after it, not one.")
            yield original, verify(original, copies[0], **options)
        except BadImage as error:
            yield original, error
