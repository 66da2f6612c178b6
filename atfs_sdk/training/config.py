"""A training run's hyperparameters. The field names are `--set` options, and checkpoint keys."""

from dataclasses import dataclass

from atfs_sdk.errors import ConfigurationError
from atfs_sdk.geometry.random_inputs import PERIOD
from atfs_sdk.settings import validate_integer


@dataclass(frozen=True, kw_only=True)
class BaseRecipe:
    """The hyperparameters of every architecture.

    Attributes:
        steps: The number of updates. The learning rate falls to zero over the second half.
        batch: The number of crops in each update.
        crop: The side of an extractor's input: a multiple of 16 for grain, and of 32 for a pattern.
        rate: A factor on every learning rate.
        distinct: The penalty on the correlation between two outputs for one photo.
    """

    crop_multiple = 16  # a class constant, not a field

    steps: int = 2000
    batch: int = 2
    crop: int = 96
    rate: float = 0.8
    distinct: float = 0.03
    seed: int = 0

    def __post_init__(self) -> None:
        validate_integer("steps", self.steps, 1)
        validate_integer("batch", self.batch, 1)
        validate_integer("crop", self.crop, 32)
        if self.crop % self.crop_multiple:
            raise ConfigurationError(
                f"crop must be a multiple of {self.crop_multiple}, not {self.crop}."
            )
        if not self.rate > 0:
            raise ConfigurationError(f"rate must be above 0, not {self.rate}.")


@dataclass(frozen=True, kw_only=True)
class Recipe(BaseRecipe):
    """The hyperparameters of a grain network.

    Attributes:
        middle: The fraction of "drain" updates that read the extractor at its middle layer.
        enlarged: The fraction of updates in which the grain is upscaled onto a larger photo.
        zoomed: The fraction of updates in which the editor works at another scale than the grain's.
        unmasked: The fraction of updates that train for `masking=False`.
        smooth: The weight of a "repel" loss on smooth areas. That loss favors coarse grain, which
            is visible there.
        film: The minimum correlation with unstructured film grain on smooth areas. A higher value
            gives a fainter cellular pattern and a weaker effect on SD. Set it in a later stage.
        blotch: The limit on the low-pass filtered perturbation's RMS, in units of epsilon.
        coarse: The penalty on coarse grain on smooth areas.
        lines: The penalty on lines and lattices.
        direction: The penalty on anisotropy and on blockiness.
    """

    batch: int = 1
    crop: int = 64
    middle: float = 0.6
    enlarged: float = 0.6
    zoomed: float = 0.5
    unmasked: float = 0.08
    smooth: float = 1.0
    film: float = 0.0
    blotch: float = 0.14
    coarse: float = 0.4
    lines: float = 0.025
    direction: float = 0.04


@dataclass(frozen=True, kw_only=True)
class PatternRecipe(BaseRecipe):
    """The hyperparameters of a pattern network, which has a named target.

    Attributes:
        pull, push: The reference is `pull` times the target's features minus `push` times the
            photo's.
        rms: The perturbation's RMS in units of epsilon. 0.95 at 6 levels is 33 dB.
        fine: The fraction of updates on photos large enough for the fine stage.
        grey: The fraction of updates on grayscale photos.
    """

    crop_multiple = PERIOD

    pull: float = 0.7
    push: float = 0.0
    rms: float = 0.935
    fine: float = 0.3
    grey: float = 0.05

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.rms <= 1:
            raise ConfigurationError(f"rms must be above 0 and at most 1, not {self.rms}.")
