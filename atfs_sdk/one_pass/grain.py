"""Inference for a grain network."""

from functools import partial

import numpy as np
from PIL import Image

from atfs_sdk.geometry.arrays import resize_array
from atfs_sdk.geometry.random_inputs import sample_noise
from atfs_sdk.geometry.shapes import get_shape
from atfs_sdk.geometry.working_image import ResolutionPolicy, WorkingImage
from atfs_sdk.one_pass.metadata import NetworkMetadata
from atfs_sdk.one_pass.runner import GeneratorOutput, Runner, run_tiled

MULTIPLE, CONSTRAINT_MULTIPLE = 4, 16  # of the sides that the two graphs take
_TILE_OVERLAP = 64


def get_resolution_policy(metadata: NetworkMetadata) -> ResolutionPolicy:
    """Work at the smallest extractor's size, because its resize would erase anything finer."""
    return ResolutionPolicy(metadata.sides[0], 8, min_upscale_factor=1.1, interpolates=True)


def generate_perturbation(
    runner: Runner, metadata: NetworkMetadata, working_image: WorkingImage, seed: int
) -> GeneratorOutput:
    height, width = shape = get_resolution_policy(metadata).get_working_shape(
        working_image.working_shape
    )
    photo = _pad_to_multiple(resize_array(working_image.pixels, shape), MULTIPLE)
    texture_mask = _pad_to_multiple(
        resize_array(working_image.texture_mask, shape, Image.Resampling.BILINEAR), MULTIPLE
    )
    noise = sample_noise(1, get_shape(photo), seed)
    is_upscaled = shape != working_image.source_shape
    run = partial(runner.run, "grain", enlarged=np.array([is_upscaled], np.float32))
    grain = run_tiled(run, _TILE_OVERLAP, photo=photo, texture_mask=texture_mask, noise=noise)
    if metadata.architecture == "masked-grain" and working_image.masking:
        gain = working_image.threshold_gain
        grain = gain * run_tiled(
            partial(runner.run, "constrain"),
            2 * _TILE_OVERLAP,
            image=_pad_to_multiple(photo, CONSTRAINT_MULTIPLE),
            perturbation=_pad_to_multiple(grain / gain, CONSTRAINT_MULTIPLE),
        )
    return GeneratorOutput(resize_array(grain[..., :height, :width], working_image.working_shape))


def _pad_to_multiple(array: np.ndarray, multiple: int) -> np.ndarray:
    height, width = get_shape(array)
    return np.pad(array, ((0, 0), (0, 0), (0, -height % multiple), (0, -width % multiple)), "edge")
