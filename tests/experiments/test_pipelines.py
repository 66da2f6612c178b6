"""SDEdit and DreamBooth, on a tiny seeded Stable Diffusion."""

import pytest
from torch import nn

from benchmarks.strength import dreambooth
from benchmarks.strength.models import load_sdedit
from tests.support import compute_difference, make_portrait


class MeanColor(nn.Module):
    num_features = 3

    def forward(self, x):
        return x.mean((2, 3))


def test_sdedit_is_deterministic_and_depends_on_the_photo(pipeline):
    edit, photo = load_sdedit(pipeline, steps=10).edit, make_portrait(32, 24)
    assert edit(photo).size == (32, 24) and edit(photo).tobytes() == edit(photo).tobytes()
    assert compute_difference(edit(photo), edit(photo.rotate(180))).mean() > 1


def test_dreambooth_samples_depend_on_the_training_photo(pipeline):
    photo = make_portrait(16, 16)
    first, repeated, other = (
        dreambooth.run_dreambooth(pipeline, [image], 5, 1, rate=1e-2, steps=2)[0]
        for image in (photo, photo, photo.rotate(180))
    )
    assert first.tobytes() == repeated.tobytes() != other.tobytes()


def test_fid_is_the_squared_shift_between_sets_of_one_shape():
    real = [make_portrait(16 + i, 16).point(lambda v, i=i: v // (2 + i)) for i in range(6)]
    shifted = [image.point(lambda v: v + 51) for image in real]
    assert dreambooth.compute_fid(real, shifted, MeanColor()) == pytest.approx(3 * 0.2**2, abs=1e-3)
