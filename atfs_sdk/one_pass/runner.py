"""The interface for running a network, its output type, and tiled inference."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from atfs_sdk.geometry.shapes import Shape, get_shape

_STRIP_PIXELS = 420_000
_STRIP_MULTIPLE = 64


class Runner(Protocol):
    """One network's weights, loaded on the back end `name`."""

    name: str
    precision: str

    def run(self, graph: str, **inputs: np.ndarray) -> np.ndarray:
        """Run one of the network's graphs, which are the methods of its torch definition."""


@dataclass(frozen=True)
class GeneratorOutput:
    """The result of one pass.

    Attributes:
        perturbation: (1, 1 or 3, H, W) at the working shape, in units of epsilon.
        target_images: A pattern network's target, for each shape that it ran at.
    """

    perturbation: np.ndarray
    target_images: Mapping[Shape, np.ndarray] = field(default_factory=dict)


def run_tiled(run: Callable[..., np.ndarray], overlap: int, **inputs: np.ndarray) -> np.ndarray:
    """Compute `run(**inputs)` in strips, to bound memory. All inputs have one height and width.

    `overlap` is a multiple of 64 that exceeds the network's receptive radius.
    """
    height, width = get_shape(next(iter(inputs.values())))
    axis, length = (2, height) if height > width else (3, width)
    strip_count = -(-height * width // _STRIP_PIXELS)
    stride = max(-(-length // strip_count // _STRIP_MULTIPLE) * _STRIP_MULTIPLE, 4 * overlap)

    def slice_axis(array: np.ndarray, start: int, end: int) -> np.ndarray:
        return array[:, :, start:end] if axis == 2 else array[..., start:end]

    strips = []
    for start in range(0, length, stride):
        padded_start, padded_end = max(start - overlap, 0), start + stride + overlap
        output = run(
            **{name: slice_axis(array, padded_start, padded_end) for name, array in inputs.items()}
        )
        strips.append(slice_axis(output, start - padded_start, start - padded_start + stride))
    return np.concatenate(strips, axis)
