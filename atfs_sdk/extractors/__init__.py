"""The encoders that a photo can be protected against. Importing them loads no model."""

from atfs_sdk.extractors.base import Extractor
from atfs_sdk.extractors.custom import Custom
from atfs_sdk.extractors.diffusion import Diffusion
from atfs_sdk.extractors.face import SFACE, FaceEmbedder
from atfs_sdk.extractors.small import VQVAE, CartoonGAN, CycleGAN, TinyAutoencoder
from atfs_sdk.extractors.stargan import StarGANv1, StarGANv2
from atfs_sdk.extractors.vision import Vision
from atfs_sdk.extractors.vq import VQ

NAMED: dict[str, Extractor] = {
    "sd": Diffusion(
        "stabilityai/sd-vae-ft-mse",
        revision="31f26fdeee1355a5c34592e401dd41e45d25a493",
        name="sd",
        aim="drain",
        precisions=("float32", "bfloat16"),
    ),
    "sdxl": Diffusion(
        "stabilityai/sdxl-vae",
        revision="6f5909a7e596173e25d4e97b07fd19cdf9611c76",
        name="sdxl",
        side=1024,
    ),
    "sd3": Diffusion(
        "stabilityai/stable-diffusion-3.5-medium",
        subfolder="vae",
        name="sd3",
        framing="square",
        side=1024,
    ),
    "flux": Diffusion(
        "black-forest-labs/FLUX.1-schnell",
        subfolder="vae",
        name="flux",
        framing="kontext",
        side=1024,
        multiple=16,
    ),
    "flux2": Diffusion(
        "black-forest-labs/FLUX.2-klein-4B",
        subfolder="vae",
        name="flux2",
        framing="area-limit",
        side=1024,
        multiple=16,
    ),
    "qwen": Diffusion(
        "Qwen/Qwen-Image", subfolder="vae", name="qwen", framing="area", side=1024, multiple=32
    ),
    "vq": VQ(
        "kandinsky-community/kandinsky-2-2-decoder",
        subfolder="movq",
        name="vq",
        framing="square",
        filter="bicubic",
    ),
    "sface": FaceEmbedder(SFACE, name="sface", side=112, input_range=(0.0, 255.0)),
}

__all__ = [
    "NAMED",
    "VQ",
    "VQVAE",
    "CartoonGAN",
    "Custom",
    "CycleGAN",
    "Diffusion",
    "Extractor",
    "FaceEmbedder",
    "StarGANv1",
    "StarGANv2",
    "TinyAutoencoder",
    "Vision",
]
