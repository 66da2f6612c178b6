"""Each framing against what the editor's own pipeline hands to its encoder."""

from dataclasses import replace
from types import SimpleNamespace

import diffusers
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from atfs_sdk import ConfigurationError, Protector
from atfs_sdk.extractors import NAMED, Diffusion, StarGANv1
from atfs_sdk.geometry.framings import FRAMINGS
from atfs_sdk.geometry.working_image import ResolutionPolicy, WorkingImage
from atfs_sdk.gradient.transforms import TransformSampler
from atfs_sdk.settings import Settings
from atfs_sdk.training import Recipe, Trainer
from tests import autoencoders
from tests.models import image_to_tensor, make_tiny_extractor
from tests.support import make_portrait

TEXT = torch.zeros(1, 2, 4)
POOLED = {"prompt_embeds": TEXT, "pooled_prompt_embeds": TEXT[:, 0]}
UNGUIDED = {"guidance_scale": 1.0}
PIPELINES = {
    "sd3": ("StableDiffusion3Img2ImgPipeline", POOLED | UNGUIDED),
    "flux": ("FluxKontextPipeline", POOLED),
    "flux2": ("Flux2KleinPipeline", {"prompt_embeds": TEXT} | UNGUIDED),
    "qwen": ("QwenImageEditPipeline", {"prompt_embeds": TEXT, "prompt_embeds_mask": TEXT[..., 0]}),
    "vq": ("KandinskyV22Img2ImgPipeline", {"image_embeds": TEXT, "negative_image_embeds": TEXT}),
    "playground": ("StableDiffusionImg2ImgPipeline", {"prompt_embeds": TEXT} | UNGUIDED),
}


class EncoderReachedError(Exception):
    """Stops a pipeline at its encoder, and carries the encoder's input."""


def capture_encoder_input(name, photo, directory):
    """Calls the real pipeline with its defaults. Of its denoiser, it reads only the config."""

    def stop(pixels):
        raise EncoderReachedError(pixels)

    pipeline_class, arguments = PIPELINES[name]
    pipeline_class, vae = (
        getattr(diffusers, pipeline_class),
        autoencoders.save_model(name, directory),
    )
    vae.encode = stop
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler()
    if name in ("vq", "playground"):
        scheduler = diffusers.DDPMScheduler(steps_offset=1, clip_sample=False)
    required, optional = pipeline_class._get_signature_keys(pipeline_class)
    components = dict.fromkeys(required) | {"movq" if name == "vq" else "vae": vae}
    components |= (
        {"requires_safety_checker": False} if "requires_safety_checker" in optional else {}
    )
    pipeline = pipeline_class(**components | {"scheduler": scheduler})
    config = SimpleNamespace(in_channels=64, patch_size=2, time_cond_proj_dim=None)
    denoiser = SimpleNamespace(config=config, dtype=torch.float32)
    vars(pipeline).update(transformer=denoiser, unet=denoiser)
    with pytest.raises(EncoderReachedError) as stopped:
        pipeline(image=photo, **arguments)
    (pixels,) = stopped.value.args
    return (pixels.reshape(1, 3, *pixels.shape[-2:]) + 1) * 127.5


@pytest.mark.parametrize("size", [(403, 301), (1301, 1033), (690, 1611), (1080, 1350)])
@pytest.mark.parametrize("name", PIPELINES)
def test_a_named_editor_frames_a_photo_as_its_pipeline_does(name, size, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), np.uint8)
    photo = Image.fromarray(noise)
    extractor = NAMED.get(name, make_tiny_extractor(framing="own-size"))
    levels = 0.01
    if name == "vq" and max(size) >= 1024:  # Kandinsky first averages blocks, and we do not.
        photo, levels = photo.resize((40, 40)).resize(size), 3
    expected = capture_encoder_input(name, photo, tmp_path)
    torch.testing.assert_close(
        image_to_tensor(extractor.framed(photo)) * 255, expected, atol=levels, rtol=0
    )


@pytest.mark.parametrize("filter", ["lanczos", "bicubic", "bilinear"])
@pytest.mark.parametrize("side", [48, 160])
@pytest.mark.parametrize("framing", FRAMINGS)
def test_the_input_transform_equals_the_framed_photo(framing, side, filter):
    noise = np.random.default_rng(0).integers(70, 186, (99, 141, 3), np.uint8)
    photo, crop = Image.fromarray(noise), 0.875 if framing == "centre-square" else 1.0
    extractor = make_tiny_extractor(
        framing=framing, side=side, multiple=16, filter=filter, crop=crop
    )
    working_image = WorkingImage(photo, ResolutionPolicy(512, 8, 1.5, True), masking=False)
    transform = TransformSampler.from_working_image(
        working_image, torch.device("cpu")
    ).create_transform(extractor.compute_resize_crop(working_image.source_shape))
    expected = image_to_tensor(extractor.framed(photo))
    for actual in (transform.clean, transform.resample(image_to_tensor(photo))):
        torch.testing.assert_close(actual, expected, atol=1.3 / 255, rtol=0)


@given(st.sampled_from(list(FRAMINGS)), st.integers(1, 20_000), st.integers(1, 20_000))
def test_any_photo_gets_a_crop_that_the_encoder_can_read(framing, height, width):
    resize_crop = replace(NAMED["flux"], framing=framing, face=None).compute_resize_crop(
        (height, width)
    )
    for start, length, resized_length in zip(
        resize_crop.crop_box[:2], resize_crop.shape, resize_crop.resized, strict=True
    ):
        assert 0 <= start < start + length <= resized_length and length % 16 == 0


def test_the_old_keywords_keep_their_meaning():
    assert Diffusion("directory").compute_resize_crop((3024, 4032)).shape == (512, 680)
    assert Diffusion("directory", side=256, multiple=16).compute_resize_crop((100, 1000)).shape == (
        96,
        992,
    )
    assert Diffusion("directory", face=True) == Diffusion("directory", framing="faces")
    assert StarGANv1("file", face=False).framing == "short-side"


def test_own_size_perturbs_a_large_photo_pixel_by_pixel():
    photo = Image.new("RGB", (240, 240), (128, 128, 128))

    def measure_repetition(extractor):
        output = Protector(preset="paper", steps=2, extractors=[extractor]).protect(photo)
        perturbation = np.array(output, int) - 128
        return (perturbation[:, ::3] == perturbation[:, 1::3]).mean()

    assert (
        measure_repetition(make_tiny_extractor(side=80))
        > 0.95
        > 0.8
        > measure_repetition(make_tiny_extractor(side=80, framing="own-size"))
    )


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"framing": "round"}, "needs a framing in"),
        ({"framing": "area", "face": True}, "contradicts"),
        ({"filter": "nearest"}, "needs a filter"),
        ({"crop": 0.9}, "only with"),
        ({"framing": "centre-square", "crop": 2}, "needs a crop"),
        ({"framing": "square", "side": 100}, "divisible"),
    ],
)
def test_a_bad_framing_is_refused(keywords, message):
    with pytest.raises(ConfigurationError, match=message):
        Diffusion("directory", **keywords)


def test_a_network_never_ignores_a_framing():
    with pytest.raises(ConfigurationError, match="framing='square'"):
        Protector(preset="fast", extractors=[replace(NAMED["sd"], framing="square")])
    with pytest.raises(ConfigurationError, match="one size"):
        Trainer(
            Settings(extractors=[make_tiny_extractor(framing="own-size")]),
            Recipe(),
            [make_portrait()],
        )
