"""The one PGD loop: Algorithm 1 of the ATFS paper, with a choice of schedule."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

from atfs_sdk.errors import ProtectionFailed
from atfs_sdk.gradient.perceptual import project
from atfs_sdk.gradient.scheduler import StepScheduler
from atfs_sdk.gradient.visibility import apply_low_pass
from atfs_sdk.presets import Schedule

_MAX_RELATIVE_STEP = 2.5  # times the mean


class Objective(Protocol):
    """One extractor's loss on one image."""

    name: str
    weight: float

    def compute_gradient(self, delta: Tensor, rng: random.Random | None) -> tuple[Tensor, Tensor]:
        """Return the squared feature distance, and the loss's gradient with respect to `delta`.

        With `rng`, it may apply a random input transform.
        """


@dataclass(frozen=True)
class Constraints:
    """The feasible set of a perturbation.

    Attributes:
        epsilon: The L-infinity bound, from 0 to 1.
        lower, upper: The bounds on each value.
        threshold: The permitted distortion in units of epsilon, or None without masking.
        scale: How many pixels, along one side, a screen shows as one.
    """

    epsilon: float
    lower: Tensor
    upper: Tensor
    threshold: Tensor | None = None
    scale: float = 1.0

    def compute_low_frequency_gradient(self, delta: Tensor) -> Tensor:
        """Return the low-frequency penalty's gradient, scaled for adding to a unit gradient."""
        if self.threshold is None:
            return torch.zeros_like(delta)
        low_frequencies = apply_low_pass(
            apply_low_pass(delta / self.epsilon, self.scale), self.scale
        )
        return low_frequencies / math.sqrt(delta.numel())

    def project(self, delta: Tensor) -> Tensor:
        delta = delta.clamp(self.lower, self.upper)
        if self.threshold is None:
            return delta
        return project(delta / self.epsilon, self.threshold, self.scale) * self.epsilon


def normalize_l2(gradient: Tensor) -> Tensor:
    """Scale each sample to an L2 norm of 1, without overflow. NaN if it is zero or not finite."""
    scaled = gradient / gradient.abs().amax((1, 2, 3), keepdim=True)
    norm: Tensor = torch.linalg.vector_norm(scaled, dim=(1, 2, 3), keepdim=True)
    return scaled / norm


def normalize_locally(gradient: Tensor) -> Tensor:
    """Divide `gradient` by its local mean magnitude, then apply `normalize_l2`.

    An encoder's gradient has a few large, unstable peaks. They would dominate any sum of gradients
    over steps, extractors or training crops.
    """
    gradient = normalize_l2(gradient)
    local_mean = gradient.abs().mean(1, keepdim=True)
    for window, padding in [((9, 1), (4, 0)), ((1, 9), (0, 4))]:
        local_mean = F.avg_pool2d(local_mean, window, 1, padding, count_include_pad=False)
    return normalize_l2(gradient / (local_mean + 1e-12))


def run_pgd(
    objectives: Sequence[Objective],
    delta: Tensor,
    constraints: Constraints,
    schedule: Schedule,
    steps: int,
    *,
    stops_early: bool = False,
    seed: int = 0,
    distort: Callable[[Tensor], Tensor] | None = None,
    on_step: Callable[[int, int], None] | None = None,
) -> tuple[Tensor, int]:
    """Run projected gradient descent on `delta`, shaped (1, C, H, W), for at most `steps`.

    Returns the perturbation and the step count. With C=1 the perturbation stays achromatic.
    `distort` is applied to the perturbation before any input transform, to simulate a JPEG save for
    example.
    """
    max_weight = max(objective.weight for objective in objectives)
    normalize = normalize_locally if schedule.momentum else normalize_l2
    rng, delta = random.Random(seed), constraints.project(delta)
    velocities = [torch.zeros_like(delta) for _ in objectives]
    is_finite = torch.ones(len(objectives), dtype=torch.bool, device=delta.device)
    scheduler = StepScheduler(schedule, steps, stops_early=stops_early)
    for step, step_size in enumerate(scheduler):
        with torch.enable_grad():
            leaf = delta.detach().requires_grad_()
            distorted = leaf.expand(-1, 3, -1, -1)
            distorted = distorted if distort is None else distort(distorted)
        is_randomized = int((step + 1) * schedule.reframed) > int(step * schedule.reframed)
        penalty = constraints.compute_low_frequency_gradient(delta) * schedule.blotch_penalty
        combined_gradient = torch.zeros_like(delta)
        distances = []
        for index, objective in enumerate(objectives):
            distance, gradient = objective.compute_gradient(
                distorted.detach(), rng if is_randomized else None
            )
            distances.append(distance)
            direction = normalize(
                torch.autograd.grad(distorted, leaf, gradient, retain_graph=True)[0]
            )
            is_finite[index] &= direction.isfinite().all()
            if schedule.momentum:
                # With a shared velocity, the most consistent gradient would dominate.
                direction += penalty
                velocities[index] = schedule.momentum * velocities[index] + direction
                direction = normalize_l2(schedule.momentum * velocities[index] + direction)
            combined_gradient += objective.weight / max_weight * direction
        if not is_randomized:
            scheduler.record(step, distances)
        # Reading the flags synchronizes a GPU, so there it is done once, at the end.
        if delta.is_cpu or step == scheduler.steps - 1:
            _require_finite_gradients(objectives, is_finite)
        update = (
            _scale_to_unit_mean(combined_gradient)
            if schedule.momentum
            else combined_gradient.sign()
        )
        delta = constraints.project(delta - step_size * constraints.epsilon * update)
        if on_step is not None:
            on_step(step + 1, scheduler.steps)
    return delta, scheduler.steps


def _scale_to_unit_mean(direction: Tensor) -> Tensor:
    """Scale to a mean magnitude of 1 over the nonzero values, and clip the outliers."""
    mean = direction.abs().sum() / direction.count_nonzero()
    return (direction / mean).clamp(-_MAX_RELATIVE_STEP, _MAX_RELATIVE_STEP)


def _require_finite_gradients(objectives: Sequence[Objective], is_finite: Tensor) -> None:
    for objective, is_objective_finite in zip(objectives, is_finite.tolist(), strict=True):
        if not is_objective_finite:
            raise ProtectionFailed(
                f"The gradient of {objective.name!r} is zero or not finite. Use "
                'precision="float32", and check that the extractor is differentiable and that '
                "the target differs from the photo."
            )
