"""The step sizes of a PGD run, and early stopping."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from atfs_sdk.presets import Schedule

_WINDOW_STEPS = 3  # Distances are averaged, because large steps make the loss noisy.
_PLATEAU_TOLERANCE = 0.04  # the progress between two windows, as a fraction of the total
_FINAL_STEPS = 5


class StepScheduler:
    """Iterates over a schedule's step sizes. With `stops_early`, `steps` falls at a plateau.

    It does not stop at once, because the schedule's last, small steps gain the most.
    """

    def __init__(self, schedule: Schedule, steps: int, *, stops_early: bool) -> None:
        self._step_sizes = [schedule.get_step_size(step, steps) for step in range(steps)]
        self._detects_plateau = stops_early
        self._distances: list[Tensor] = []

    @property
    def steps(self) -> int:
        return len(self._step_sizes)

    def __iter__(self) -> Iterator[float]:
        return iter(self._step_sizes)

    def record(self, step: int, distances: Sequence[Tensor]) -> None:
        """Record each extractor's feature distance, as measured before `step`."""
        if not self._detects_plateau:
            return
        self._distances.append(torch.stack([*distances]))
        count, remaining = len(self._distances), self._step_sizes[step + 1 :]
        # Reading the distances synchronizes a GPU, so it is done once in each window.
        if (
            count > 2 * _WINDOW_STEPS
            and count % _WINDOW_STEPS == 1
            and len(remaining) > _FINAL_STEPS
        ):
            earlier, later = torch.stack(self._distances[-2 * _WINDOW_STEPS :]).chunk(2)
            recent_progress = later.mean(0) - earlier.mean(0)
            total_progress = later.mean(0) - self._distances[0]
            if (
                recent_progress * total_progress <= _PLATEAU_TOLERANCE * total_progress.square()
            ).all():
                indices = torch.linspace(0, len(remaining) - 1, _FINAL_STEPS).long().tolist()
                self._step_sizes[step + 1 :] = [remaining[index] for index in indices]
                self._detects_plateau = False
