"""Inference for a pattern network."""

from functools import partial

import numpy as np
from PIL import Image

from atfs_sdk.geometry.arrays import resize_array
from atfs_sdk.geometry.random_inputs import create_layout_rng, sample_layout
from atfs_sdk.geometry.shapes import Shape, compute_editor_shape, get_shape
from atfs_sdk.geometry.working_image import ResolutionPolicy, WorkingImage
from atfs_sdk.one_pass.metadata import NetworkMetadata
from atfs_sdk.one_pass.runner import GeneratorOutput, Runner, run_tiled

_FITTING_STEPS = 3
_TILE_OVERLAP = 64


def get_resolution_policy(metadata: NetworkMetadata) -> ResolutionPolicy:
    """Upscale with nearest neighbors, which is too uneven below a factor of 1.5."""
    return ResolutionPolicy(metadata.sides[1], 8, min_upscale_factor=1.5, interpolates=False)


def generate_perturbation(
    runner: Runner, metadata: NetworkMetadata, working_image: WorkingImage, seed: int
) -> GeneratorOutput:
    """Run the coarse stage at the smallest size, and the fine stage if there is a larger one."""
    min_side, max_side = metadata.sides
    sides = min_side, max(min_side, min(max_side, *working_image.working_shape))
    shapes = list(
        dict.fromkeys(compute_editor_shape(working_image.source_shape, side, 8) for side in sides)
    )
    mode = np.array([working_image.is_grayscale, len(shapes) > 1], np.float32)
    rng, target_images, perturbation = create_layout_rng(seed), {}, None
    for stage, shape in zip(("coarse", "fine"), shapes, strict=False):
        layout = sample_layout(1, shape, str(metadata.target), rng)
        inputs = {"photo": resize_array(working_image.pixels, shape), **layout._asdict()}
        if perturbation is not None:
            inputs["base"] = runner.run("enlarge", coarse=perturbation, photo=inputs["photo"])
        perturbation = np.tanh(
            run_tiled(partial(runner.run, stage, mode=mode), _TILE_OVERLAP, **inputs)
        )
        target_images[shape] = layout.target_image
    assert perturbation is not None
    return GeneratorOutput(_invert_resize(perturbation, working_image.working_shape), target_images)


def _invert_resize(expected: np.ndarray, working_shape: Shape) -> np.ndarray:
    """Find the bounded perturbation that the editor's resize maps to `expected`."""
    perturbation = resize_array(expected, working_shape, Image.Resampling.NEAREST)
    # Under 8 pixels the editor upscales, and the iteration would overshoot.
    if min(working_shape) < 8 or working_shape == get_shape(expected):
        return perturbation
    for _ in range(_FITTING_STEPS):
        residual = expected - resize_array(perturbation, get_shape(expected))
        perturbation = (perturbation + 1.2 * resize_array(residual, working_shape)).clip(-1, 1)
    return perturbation
