"""Small, seeded models of each diffusers autoencoder that `Diffusion` reads."""

from dataclasses import replace

import diffusers
import pytest
import torch

from atfs_sdk.extractors import NAMED

_KL = {
    "block_out_channels": (8, 8, 8, 8),
    "down_block_types": ["DownEncoderBlock2D"] * 4,
    "up_block_types": ["UpDecoderBlock2D"] * 4,
    "layers_per_block": 1,
    "norm_num_groups": 2,
}
_SHIFTED = _KL | {"latent_channels": 16, "use_quant_conv": False, "use_post_quant_conv": False}
_STATISTICS = {"latents_mean": [0.3, -0.2, 0.1, 0.6], "latents_std": [2.0, 1.5, 0.5, 3.0]}
_WAN = {"base_dim": 4, "z_dim": 4, "num_res_blocks": 1} | _STATISTICS
_HUNYUAN = {"latent_channels": 4, "layers_per_block": 1, "scaling_factor": 0.75}
_MINIMAX = _STATISTICS | {
    "latent_channels": 4,
    "block_out_channels": (8,) * 6,
    "layers_per_block": 1,
    "norm_num_groups": 2,
    "decoder_num_layers": 1,
    "decoder_num_attention_heads": 1,
}

MODELS = {
    "sd3": ("AutoencoderKL", _SHIFTED | {"shift_factor": 0.0609, "scaling_factor": 1.5305}),
    "flux": ("AutoencoderKL", _SHIFTED | {"shift_factor": 0.1159, "scaling_factor": 0.3611}),
    "flux2": (
        "AutoencoderKLFlux2",
        _KL | {"latent_channels": 4, "decoder_block_out_channels": (4, 4, 8, 8)},
    ),
    "qwen": ("AutoencoderKLQwenImage", _WAN),
    "tiny": (
        "AutoencoderTiny",
        {"encoder_block_out_channels": (8,) * 4, "decoder_block_out_channels": (8,) * 4}
        | {"num_encoder_blocks": (1,) * 4, "num_decoder_blocks": (1,) * 4},
    ),
    "playground": ("AutoencoderKL", _KL | _STATISTICS | {"scaling_factor": 0.5}),
    "asymmetric": (
        "AsymmetricAutoencoderKL",
        {key: _KL[key] for key in ("down_block_types", "up_block_types", "norm_num_groups")}
        | {"down_block_out_channels": (8,) * 4, "up_block_out_channels": (8,) * 4},
    ),
    "consistency": (
        "ConsistencyDecoderVAE",
        {"encoder_block_out_channels": (32,) * 4, "encoder_layers_per_block": 1}
        | {"decoder_block_out_channels": (32,) * 4, "decoder_layers_per_block": 1},
    ),
    "dc": (
        "AutoencoderDC",
        {"latent_channels": 4, "scaling_factor": 0.4}
        | {f"{half}_block_out_channels": (8,) * 6 for half in ("encoder", "decoder")}
        | {f"{half}_layers_per_block": (1,) * 6 for half in ("encoder", "decoder")},
    ),
    "kvae": (
        "AutoencoderKLKVAE",
        {"channels": 32, "ch_mult": (1, 1, 1, 1), "num_enc_blocks": 1, "num_dec_blocks": 1},
    ),
    "wan": ("AutoencoderKLWan", _WAN),
    "qwen21": ("AutoencoderKLQwenImage21", _WAN | {"decoder_base_dim": 4}),
    "hunyuan": (
        "AutoencoderKLHunyuanImage",
        _HUNYUAN
        | {"in_channels": 3, "out_channels": 3, "sample_size": 64}
        | {"block_out_channels": (32,) * 5, "spatial_compression_ratio": 16},
    ),
    "refiner": ("AutoencoderKLHunyuanImageRefiner", _HUNYUAN | {"block_out_channels": (8,) * 5}),
    "minimax": ("AutoencoderKLMiniMaxH3Image", _MINIMAX),
    "p-image": ("AutoencoderKLPImageOSS", _MINIMAX),
    "p-h3": ("AutoencoderKLPH3Image", _MINIMAX),
    "vq": ("VQModel", _KL),
}

# Exporting takes seconds for each level, so these keep as few as still use every kind of layer.
_ONE_LEVEL = {key: _KL[key][:1] for key in _KL if key.endswith(("_types", "_channels"))}
SHALLOW = {
    "sd3": _ONE_LEVEL | {"mid_block_add_attention": False},
    "flux": _ONE_LEVEL | {"mid_block_add_attention": False},
    "flux2": _ONE_LEVEL | {"mid_block_add_attention": False, "decoder_block_out_channels": (4,)},
    "qwen": {"dim_mult": [1, 1], "temperal_downsample": [True], "num_res_blocks": 0},
    "tiny": {"encoder_block_out_channels": (8, 8), "num_encoder_blocks": (1, 0)},
}


def save_model(name, directory, **changes):
    """Save the seeded model `name` in `directory`, and return it."""
    class_name, config = MODELS[name]
    if not hasattr(diffusers, class_name):
        pytest.skip(f"this diffusers has no {class_name}")
    torch.manual_seed(0)
    vae = getattr(diffusers, class_name)(**config | changes).eval().requires_grad_(False)
    if name == "flux2":
        vae.bn.running_mean.normal_()
        vae.bn.running_var.uniform_(0.5, 2)
    vae.save_pretrained(directory)
    return vae


def make_named_extractor(name, directory, side=64):
    """Return `NAMED[name]`, with the weights in `directory` and a small `side`."""
    return replace(NAMED[name], source=directory, subfolder=None, side=side)
