"""Unchanged parts of an animation are perturbed once, and changed parts in every frame."""

import numpy as np
import pytest
from PIL import ImageSequence

from atfs_sdk import Protector
from atfs_sdk.one_pass.runtime import OnnxRunner
from tests.support import decode_image, encode_image, make_portrait

PROTECTOR = Protector(preset="fast", device="cpu")


@pytest.fixture
def generated_pixels(monkeypatch):
    """The pixel count of each run of the generator."""
    counts, run = [], OnnxRunner.run

    def count_and_run(self, graph, **inputs):
        output = run(self, graph, **inputs)
        counts.append(output[0, 0].size)
        return output

    monkeypatch.setattr(OnnxRunner, "run", count_and_run)
    return counts


def get_perturbations(frames):
    data = encode_image(frames[0], "PNG", save_all=True, append_images=frames[1:], duration=50)
    outputs = ImageSequence.all_frames(decode_image(PROTECTOR.protect(data)))
    return [np.asarray(a, int) - np.asarray(b) for a, b in zip(outputs, frames, strict=True)]


def test_a_repeated_frame_is_perturbed_once(generated_pixels):
    perturbations = get_perturbations(
        [make_portrait().rotate(angle) for angle in (0, 30, 60, 30, 0)]
    )
    animation_runs = len(generated_pixels)
    PROTECTOR.protect(make_portrait())
    assert animation_runs == 3 * (len(generated_pixels) - animation_runs)
    assert np.array_equal(perturbations[:2], perturbations[:2:-1])


@pytest.mark.parametrize("size", [(480, 270), (1000, 600)])
def test_only_the_changed_region_is_perturbed_again(size, generated_pixels):
    frames, side = [make_portrait(*size) for _ in range(3)], size[1] // 3
    for index, frame in enumerate(frames):
        frame.paste(make_portrait(side, side).rotate(90 * index), (200, 100))
    first, _, last = get_perturbations(frames)
    animation_pixels = sum(generated_pixels)
    changed = np.zeros(size[::-1], bool)
    changed[100 : 100 + side, 200 : 200 + side] = True
    assert np.array_equal(first[~changed], last[~changed]) and np.abs(last).max() <= 6
    alone = np.asarray(PROTECTOR.protect(frames[-1]), int) - np.asarray(frames[-1])
    assert animation_pixels < 2 * (sum(generated_pixels) - animation_pixels)
    assert last[changed].std() == pytest.approx(alone[changed].std(), rel=0.15)
