"""Test extractors: real architectures and checkpoint files, with seeded weights."""

import zlib

import numpy as np
import torch
from diffusers import AutoencoderKL, VQModel
from torch import nn

from atfs_sdk.extractors import Custom
from atfs_sdk.geometry.random_inputs import sample_noise
from atfs_sdk.gradient.visibility import compute_film_correlation

_SMALL = {
    "block_out_channels": (32, 32),
    "down_block_types": ["DownEncoderBlock2D"] * 2,
    "up_block_types": ["UpDecoderBlock2D"] * 2,
}


def make_tiny_module(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Conv2d(3, 6, 3, 2, 1), nn.SiLU(), nn.Conv2d(6, 4, 3, 2, 1))


def make_tiny_extractor(seed=0, **options):
    return Custom(make_tiny_module(seed), **{"name": f"tiny{seed}"} | options)


def save_autoencoder(directory):
    torch.manual_seed(0)
    AutoencoderKL(**_SMALL).save_pretrained(directory)
    return directory


def save_vq(directory):
    torch.manual_seed(0)
    VQModel(**_SMALL).save_pretrained(directory)
    return directory


def sample_seeded(name, shape):
    return np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)


def make_seeded_state(shapes):
    """Weights that depend only on each key's name and shape."""
    state = {}
    for key, shape in shapes.items():
        noise = sample_seeded(key, tuple(shape))
        if len(shape) > 1:
            value = noise / np.sqrt(np.prod(shape[1:]))
        else:
            value = key.endswith(("weight", "running_var")) + 0.1 * noise
        state[key] = torch.tensor(value, dtype=torch.float32)
    return state


def save_stargan(path, encoder, section=None):
    state = make_seeded_state({key: value.shape for key, value in encoder.state_dict().items()})
    torch.save({section: state} if section else state, path)
    return path


def image_to_tensor(image):
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)[None] / 255


@torch.no_grad()
def measure_film_correlation(network, color):
    """Return the correlation of a grain network's output with film grain, on a uniform `color`."""
    noise = torch.from_numpy(sample_noise(1, (96, 96), seed=0))
    photo = torch.tensor(color).view(1, 3, 1, 1).expand(1, 3, 96, 96)
    grain = network.grain(photo, torch.zeros_like(noise), noise, torch.ones(1))
    return float(compute_film_correlation(grain, noise).mean())
