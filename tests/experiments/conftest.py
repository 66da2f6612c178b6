import json

import diffusers
import pytest
import transformers

from tests import models


@pytest.fixture(scope="session")
def pipeline(tmp_path_factory):
    """The directory of a tiny Stable Diffusion with seeded weights."""
    directory, words = tmp_path_factory.mktemp("sd"), ["<|startoftext|>", "<|endoftext|>"]
    (directory / "vocab.json").write_text(json.dumps({word: i for i, word in enumerate(words)}))
    (directory / "merges.txt").write_text("#version: 0.2\n")
    vae = diffusers.AutoencoderKL.from_pretrained(models.save_autoencoder(directory / "vae"))
    text = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "vocab_size": 2}
    text |= {"num_attention_heads": 1, "bos_token_id": 0, "eos_token_id": 1}
    unet = diffusers.UNet2DConditionModel(
        sample_size=64,
        block_out_channels=(8, 8),
        norm_num_groups=4,
        layers_per_block=1,
        down_block_types=["DownBlock2D"] * 2,
        up_block_types=["UpBlock2D"] * 2,
        cross_attention_dim=8,
        attention_head_dim=1,
    )
    diffusers.StableDiffusionPipeline(
        vae,
        transformers.CLIPTextModel(transformers.CLIPTextConfig(**text)),
        transformers.CLIPTokenizer.from_pretrained(directory, model_max_length=8),
        unet,
        diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        None,
        None,
        requires_safety_checker=False,
    ).save_pretrained(directory / "whole")
    return str(directory / "whole")
