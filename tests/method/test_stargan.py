"""Our StarGAN networks against outputs of the authors' own, for seeded weights."""

import json

import numpy as np
import pytest
import torch

from atfs_sdk.extractors import StarGANv1, StarGANv2
from benchmarks.strength.stargan import load_generator
from tests import models
from tests.support import get_shared_path


@pytest.fixture(scope="module")
def conformance():
    keys = json.loads(get_shared_path("stargan", "keys.json").read_text())
    image = torch.tensor(
        np.tanh(models.sample_seeded("image", (1, 3, 256, 256))), dtype=torch.float32
    )
    return keys, image, np.load(get_shared_path("stargan", "expected.npz"))


@torch.no_grad()
def test_stargan_v1_computes_what_the_authors_network_does(conformance, tmp_path):
    keys, image, expected = conformance
    torch.save(models.make_seeded_state(keys["v1"]), tmp_path / "G.ckpt")
    features = StarGANv1(tmp_path / "G.ckpt", attributes=(0, 1, 0, 1, 0)).load()(image)
    np.testing.assert_allclose(features[..., ::8, ::8], expected["v1_after_main_14"], atol=2e-3)
    output = load_generator(tmp_path / "G.ckpt")(image, torch.tensor([0, 1, 0, 1, 0]))
    np.testing.assert_allclose(output[..., ::8, ::8], expected["v1_output"], atol=2e-3)


@torch.no_grad()
def test_stargan_v2_computes_what_the_authors_network_does(conformance, tmp_path):
    keys, image, expected = conformance
    shapes = {key: shape for key, shape in keys["v2"]["generator"].items() if "hpf" not in key}
    parts = {"generator": shapes, "mapping_network": keys["v2"]["mapping_network"], "fan": {}}
    torch.save(
        {name: models.make_seeded_state(part) for name, part in parts.items()}, tmp_path / "v2"
    )
    maps = StarGANv2(tmp_path / "v2").load().compute_feature_maps(image)
    np.testing.assert_allclose(maps[2][..., ::8, ::8], expected["v2_after_encode_2"], atol=1e-3)
    np.testing.assert_allclose(maps[6], expected["v2_after_encode_6"], atol=1e-3)
    generator = load_generator(tmp_path / "v2")
    output = generator(image, (torch.tensor(models.sample_seeded("latent", (1, 16))), 1))
    np.testing.assert_allclose(output[..., ::8, ::8], expected["v2_output_no_masks"], atol=2e-3)
    torch.testing.assert_close(generator.build_encoder().compute_feature_maps(image)[6], maps[6])
