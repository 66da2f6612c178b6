"""What an attacker runs on a photo."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from PIL import Image
from safetensors.torch import load_file

from atfs_sdk.evaluate.metrics import to_image
from atfs_sdk.evaluate.round_trip import run_editor
from atfs_sdk.extractors import (
    NAMED,
    VQ,
    VQVAE,
    CartoonGAN,
    Custom,
    CycleGAN,
    Extractor,
    TinyAutoencoder,
)
from atfs_sdk.extractors.base import hash_files
from atfs_sdk.gradient.cpu_kernels.replacement import replace_with_cpu_kernels
from atfs_sdk.gradient.device import resolve_device
from atfs_sdk.gradient.resample import resize
from benchmarks.strength.baselines import to_device_tensor
from benchmarks.strength.networks import FaceVQVAE, Purifier
from benchmarks.strength.stargan import load_generator

PROMPT = "a photo of a person"


@dataclass(frozen=True)
class Model:
    """An editor, as the tables run it.

    Attributes:
        origin: An identifier of its weights.
        edit: Returns its output for an image that already has its input size.
        extractor: What a method may optimize against, or None.
        outputs: Its edits as differentiable functions, for the methods that attack an output.
    """

    name: str
    origin: str
    edit: Callable[[Image.Image], Image.Image]
    extractor: Extractor | None = None
    outputs: tuple = ()


def load_autoencoder(name):
    model = NAMED[name]
    origin = f"{model.get_origin()} {model.revision}"
    return Model(name.upper(), origin, partial(run_editor, model=model), model)


def _from_outputs(name, origin, outputs, extractor=None):
    @torch.no_grad()
    def edit(photo):
        return to_image(outputs[0](to_device_tensor(photo)))

    return Model(name, origin, edit, extractor, tuple(outputs))


def _prepare_module(module):
    module, device = module.eval().requires_grad_(False), resolve_device(None)
    if device.type == "cpu":
        replace_with_cpu_kernels(module)
    return module.to(device)


def load_small_editor(name, cls, path):
    """Methods get its encoder as a plain `Custom` extractor, as they would a user's own model."""
    editor = cls(path)
    extractor = Custom(editor.load(), name=name, input_range=editor.input_range)
    return _from_outputs(
        name, editor.get_origin(), [_prepare_module(editor.round_trip())], extractor
    )


def load_evaluation_model(name, network, path):
    return _from_outputs(name, hash_files(path), [_prepare_module(network(load_file(path)))])


def load_stargan(checkpoint: Path, side=256):
    """StarGAN on the whole of an aligned portrait. It is scored on its first edit."""
    generator = load_generator(checkpoint).to(resolve_device(None))

    def get_output(edit, x):
        return generator(resize(x, (side, side)) * 2 - 1, edit) / 2 + 0.5

    outputs = [partial(get_output, edit) for edit in generator.edits]
    extractor = Custom(generator.build_encoder(), name="StarGAN", side=side)
    return _from_outputs("StarGAN", hash_files(checkpoint), outputs, extractor)


def load_vq_model(directory: Path):
    model = VQ(directory, name="VQModel")
    return _from_outputs(
        model.name, model.get_origin(), [_prepare_module(model.round_trip())], model
    )


def load_pipeline(cls, source):
    pipeline = cls.from_pretrained(source, safety_checker=None, requires_safety_checker=False)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline.to(resolve_device(None))


def load_sdedit(source, strength=0.3, steps=50):
    """Img2img with one seed, so that only the photo differs between runs."""
    from diffusers import StableDiffusionImg2ImgPipeline

    pipeline = load_pipeline(StableDiffusionImg2ImgPipeline, source)

    def edit(photo):
        seed = torch.Generator().manual_seed(0)
        options = {"strength": strength, "num_inference_steps": steps, "generator": seed}
        return pipeline(PROMPT, image=photo, **options).images[0]

    return Model("SDEdit", f"sdedit {source} {strength} {steps}", edit)


# Each role's file in the directory of models, and what loads it. A † marks what nothing trains on.
FILES = {
    "gan": ("cartoongan_hayao", partial(load_small_editor, "CartoonGAN", CartoonGAN)),
    "vq": ("vqvae_cifar", partial(load_small_editor, "VQ-VAE", VQVAE)),
    "taef2": ("taef2", partial(load_small_editor, "TAEF2", TinyAutoencoder)),
    "unseen gan": ("cyclegan_vintage", partial(load_small_editor, "CycleGAN†", CycleGAN)),
    "unseen vq": ("vqvae_faces", partial(load_evaluation_model, "Face VQ-VAE†", FaceVQVAE)),
    "purifier": ("realesrgan", partial(load_evaluation_model, "Real-ESRGAN", Purifier)),
}


def load_file_model(role, directory):
    stem, load = FILES[role]
    path = Path(directory or "", f"{stem}.safetensors")
    if not path.is_file():
        raise SystemExit(f"There is no {path}. Give the directory that holds it as --models.")
    return load(path)
