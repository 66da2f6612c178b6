"""The presets and their PGD schedules."""

import math
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The update rule of PGD. The field names are part of the fingerprint.

    Attributes:
        first, last: The first and the last step size, in units of epsilon.
        momentum: With 0, the steps are Algorithm 1's sign steps. Otherwise they are Nesterov's, on
            locally normalized gradients, and a pixel moves further the more consistent its sign is.
        blotch_penalty: The weight of the penalty on low frequencies. It applies under masking.
        reframed: The fraction of steps that use a random crop and resize.
    """

    first: float
    last: float
    momentum: float = 0.0
    blotch_penalty: float = 0.0
    reframed: float = 0.0

    def get_step_size(self, step: int, steps: int) -> float:
        remaining = 1 - step / max(steps - 1, 1)
        return self.last + (self.first - self.last) * math.pow(remaining, 1.4)


@dataclass(frozen=True, kw_only=True)
class Preset:
    """A named method, with its defaults.

    Attributes:
        steps: The default number of PGD steps.
        steps_without_embedder: If set, it replaces `steps` when no extractor is a face embedder.
        vision_threshold_gain: A factor on the perceptual threshold, if an extractor is a `Vision`.
        target: The default target. With None, each extractor uses its own `aim`.
        extractors: The names of the default extractors.
        only_as_trained: It rejects settings that its network was not trained for.
        algorithm_1: It is the paper's method exactly. It starts from the clean photo, uses one
            target for every extractor, never masks, and clips to the pixel range only at the end.
    """

    name: str
    steps: int
    schedule: Schedule
    steps_without_embedder: int | None = None
    vision_threshold_gain: float = 1.0
    target: str | None = None
    extractors: tuple[str, ...] = ("sd", "sdxl")
    only_as_trained: bool = False
    algorithm_1: bool = False


_MOMENTUM_SCHEDULE = Schedule(first=1.0, last=0.04, momentum=0.85, blotch_penalty=2.5, reframed=0.3)

FAST = Preset(name="fast", steps=0, schedule=_MOMENTUM_SCHEDULE, only_as_trained=True)
STRONG = Preset(name="strong", steps=40, schedule=_MOMENTUM_SCHEDULE)
IDENTITY = Preset(
    name="identity",
    steps=30,
    steps_without_embedder=6,
    vision_threshold_gain=2.5,
    schedule=Schedule(first=1.0, last=0.3, momentum=0.6, reframed=0.3),
    extractors=("sface",),
)
PAPER = Preset(
    name="paper",
    steps=100,
    schedule=Schedule(first=0.1, last=0.1),
    target="stripes",
    algorithm_1=True,
)
PRESETS = {preset.name: preset for preset in (FAST, IDENTITY, STRONG, PAPER)}

# The shipped networks, by their target and by whether they are trained to survive JPEG.
NETWORKS = {
    (None, False): "grain.safetensors",
    (None, True): "grain-jpeg.safetensors",
    ("stripes", False): "stripes.safetensors",
    ("stripes", True): "stripes-jpeg.safetensors",
}
