import numpy as np
import pytest
import torch
from skimage.color import rgb2lab

from atfs_sdk import Protector
from atfs_sdk.evaluate.distortions import add_noise
from atfs_sdk.evaluate.metrics import compute_rms
from benchmarks.strength import baselines
from benchmarks.strength.methods import Method
from benchmarks.strength.models import load_stargan
from benchmarks.strength.stargan import GeneratorV1
from tests import models
from tests.models import make_tiny_extractor
from tests.support import compute_difference, decode_image, encode_image, make_portrait

PHOTO = make_portrait(32, 32)


@pytest.fixture(scope="module")
def gan(tmp_path_factory):
    path = models.save_stargan(tmp_path_factory.mktemp("gan") / "G.ckpt", GeneratorV1(1, 8, 1))
    return load_stargan(path, side=32)


def test_pcgrad_removes_only_conflicts():
    first, conflicting, aligned = torch.tensor([[1.0, 0], [-1, 1], [1, 1]])
    assert baselines.combine_pcgrad([first, conflicting]).tolist() == [0.5, 1.5]
    assert baselines.combine_pcgrad([first, aligned]).tolist() == [2, 1]


def test_the_complete_ablation_loop_equals_the_paper_preset():
    photo = make_portrait(64, 48).point(lambda v: 20 + v * 0.8)
    extractors = [make_tiny_extractor(0), make_tiny_extractor(1)]
    clean = baselines.to_device_tensor(photo)
    losses = [
        baselines.create_feature_loss(extractor, clean, "stripes") for extractor in extractors
    ]
    actual = baselines.run_sign_descent(
        clean, losses, 6, [0.6] * 20, baselines.sum_normalized, random_start=False
    )
    expected = Protector(preset="paper", steps=20, extractors=extractors).protect(photo)
    assert (compute_difference(actual, expected) == 0).mean() > 0.98


def test_photoguard_reduces_the_latents_within_epsilon():
    output = baselines.run_photoguard(PHOTO, steps=5, levels=4)
    encoder = baselines.NAMED["sd"].load()
    before, after = (
        encoder(models.image_to_tensor(image) * 2 - 1).norm() for image in (PHOTO, output)
    )
    assert after < 0.97 * before and compute_difference(PHOTO, output).max() == 4


@pytest.mark.parametrize("name", ["PGD", "Anti-Forgery"])
def test_an_output_attack_beats_noise_of_equal_rms(gan, name):
    output = decode_image(
        Method(name, steps=60, levels=3).prepare([gan])(encode_image(PHOTO, "PNG"))
    )
    noisy = add_noise(PHOTO, compute_rms(PHOTO, output))
    attacked, control = (compute_rms(gan.edit(PHOTO), gan.edit(image)) for image in (output, noisy))
    assert attacked > 1.3 * control and compute_difference(PHOTO, output).max() <= 3


def test_anti_forgery_preserves_lightness(gan):
    photo = PHOTO.point(lambda v: 40 + v * 0.6)
    perturbation = np.abs(rgb2lab(baselines.run_anti_forgery(photo, gan.outputs)) - rgb2lab(photo))
    assert perturbation[..., 0].max() < 0.3 < perturbation[..., 1:].mean()
