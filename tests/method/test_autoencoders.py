"""`Diffusion` against diffusers' own models and pipelines, on seeded weights."""

from types import SimpleNamespace

import diffusers
import pytest
import torch
from click.testing import CliRunner

from atfs_sdk import ConfigurationError, Protector
from atfs_sdk.cli import main
from atfs_sdk.evaluate import verify
from atfs_sdk.evaluate.distortions import add_noise
from atfs_sdk.evaluate.metrics import compute_rms
from atfs_sdk.extractors import NAMED, Diffusion
from atfs_sdk.extractors.architectures.autoencoders import AUTOENCODER_SPECS
from atfs_sdk.gradient.backends import load_backend
from atfs_sdk.gradient.encoder import Encoder
from atfs_sdk.options import parse_extractor
from atfs_sdk.settings import Settings
from atfs_sdk.training import Recipe, Trainer
from tests import autoencoders
from tests.autoencoders import MODELS, SHALLOW, make_named_extractor
from tests.models import image_to_tensor
from tests.support import make_portrait

CPU = torch.device("cpu")
NAMED_MODELS = ["sd3", "flux", "flux2", "qwen"]
VIDEO = ["qwen", "qwen21", "wan", "refiner", "p-image", "p-h3"]
MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)


@pytest.fixture
def vae(name, tmp_path):
    return autoencoders.save_model(name, tmp_path / "vae")


@pytest.fixture
def extractor(name, vae, tmp_path):
    directory = tmp_path / "vae"
    return (
        make_named_extractor(name, directory)
        if name in NAMED_MODELS
        else Diffusion(directory, side=64)
    )


def make_pipeline_encoder(class_name, vae):
    """Return a pipeline's encoding method, bound to only the attributes that it reads."""
    pipeline = getattr(diffusers, class_name)
    patchify = getattr(pipeline, "_patchify_latents", None)
    partial_pipeline = SimpleNamespace(vae=vae, latent_channels=4, _patchify_latents=patchify)
    return lambda x: pipeline._encode_vae_image(partial_pipeline, x, None)


def make_model_input(name, pixels):
    x = (pixels - MEAN) / STD if name in ("minimax", "p-image", "p-h3") else pixels * 2 - 1
    if name == "qwen21":
        x = torch.cat([x, torch.ones_like(x[:, :1])], 1)
    return x[:, :, None] if name in VIDEO else x


def encode_latents(name, vae, pixels):
    latents = vae.encode(make_model_input(name, pixels), return_dict=False)[0]
    return latents if torch.is_tensor(latents) else latents.mode()


def compute_denoiser_input(name, vae, pixels):
    pipelines = {
        "flux": "FluxKontextPipeline",
        "sd3": "FluxKontextPipeline",  # SD3's does the same sum, on a random sample.
        "flux2": "Flux2KleinPipeline",
        "qwen": "QwenImageEditPipeline",
        "wan": "QwenImageEditPipeline",
        "qwen21": "QwenImage21Pipeline",
    }
    if name in pipelines:
        latents = make_pipeline_encoder(pipelines[name], vae)(make_model_input(name, pixels))
        return latents[:, :, 0] if name in VIDEO else latents
    latents = encode_latents(name, vae, pixels)
    latents = latents[:, :, 0] if name in VIDEO else latents
    if vae.config.get("latents_mean"):
        mean, std = (torch.tensor(vae.config[f"latents_{key}"]) for key in ("mean", "std"))
        latents = (latents - mean[:, None, None]) / std[:, None, None]
    return latents * {"playground": 0.5, "dc": 0.4, "hunyuan": 0.75, "refiner": 0.75}.get(name, 1)


def test_every_autoencoder_class_is_tested():
    assert {class_name for class_name, _ in MODELS.values()} == set(AUTOENCODER_SPECS)


@pytest.mark.parametrize("name", MODELS)
def test_features_and_round_trip_are_those_of_diffusers(name, vae, extractor):
    pixels = image_to_tensor(make_portrait(64, 32))
    features = Encoder(extractor)(pixels)
    torch.testing.assert_close(
        features, compute_denoiser_input(name, vae, pixels), atol=1e-4, rtol=1e-4
    )
    noise = {"generator": torch.Generator().manual_seed(0)} if name == "consistency" else {}
    decoded = vae.decode(encode_latents(name, vae, pixels), return_dict=False, **noise)[0]
    decoded = (decoded[:, :, 0] if name in VIDEO else decoded)[:, :3]
    expected = (
        decoded * STD + MEAN if AUTOENCODER_SPECS[MODELS[name][0]].imagenet else decoded / 2 + 0.5
    )
    torch.testing.assert_close(extractor.round_trip()(pixels), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["flux2", "dc", "qwen21", "hunyuan", "minimax"])
def test_a_coarse_model_takes_the_default_framing(name, vae, tmp_path):
    extractor, photo = Diffusion(tmp_path / "vae"), make_portrait(72, 40)
    assert extractor.framed(photo).size == photo.size
    assert extractor.round_trip()(image_to_tensor(photo)).shape == image_to_tensor(photo).shape
    assert Protector(preset="strong", steps=4, extractors=[extractor]).protect(photo) != photo


@pytest.mark.parametrize("backend", ["torch", "onnx"])
@pytest.mark.parametrize("name", [*NAMED_MODELS, "tiny"])
def test_back_ends_give_the_gradient_of_diffusers(name, backend, tmp_path):
    vae = autoencoders.save_model(name, tmp_path, **(SHALLOW[name] if backend == "onnx" else {}))
    extractor = (
        make_named_extractor(name, tmp_path) if name in NAMED_MODELS else Diffusion(tmp_path)
    )
    pixels = image_to_tensor(make_portrait(96, 64)).requires_grad_()
    target = compute_denoiser_input(name, vae, 1 - pixels.detach())
    loss = (compute_denoiser_input(name, vae, pixels) - target).square().sum()
    (expected,) = torch.autograd.grad(loss, pixels)
    # These two have flux2's layers, and the plain graph is quicker to export than the CPU's.
    precision = "float32" if backend == "onnx" and name in ("sd3", "flux") else "auto"
    actual = load_backend(extractor, backend, precision, CPU).compute_gradient(
        pixels.detach(), target
    )
    assert (actual[1] - expected).norm() < 0.01 * expected.norm()
    assert float(actual[0]) == pytest.approx(float(loss.detach()), rel=0.01)


@pytest.mark.parametrize("name", [*NAMED_MODELS, "tiny"])
def test_strong_moves_the_denoisers_latents_and_verify_reads_the_model(name, vae, extractor):
    photo = make_portrait(120, 96)
    protected = Protector(preset="strong", steps=10, extractors=[extractor]).protect(photo)
    clean, *others = (
        compute_denoiser_input(name, vae, image_to_tensor(extractor.framed(image)))
        for image in (photo, protected, add_noise(photo, compute_rms(photo, protected)))
    )
    protected_distance, noise_distance = ((other - clean).norm() for other in others)
    assert protected_distance > 1.5 * noise_distance
    row = verify(photo, protected, models=[extractor], after=[]).comparisons[0]
    assert row.model == extractor.name and row.margin > 0


@pytest.mark.parametrize("name", [*NAMED_MODELS, "tiny"])
def test_a_network_trains_for_it_and_then_serves_it(name, extractor, tmp_path):
    settings = Settings(extractors=[extractor], device="cpu")
    trainer = Trainer(settings, Recipe(steps=2, crop=32), [make_portrait(200, 160)])
    assert all(distance > 0 for _ in range(2) for distance in trainer.run_step().values())
    trainer.save_weights(tmp_path / "net")
    protector = Protector(preset="fast", network=tmp_path / "net", extractors=[extractor])
    assert protector.protect_file(make_portrait()).report.extractors == (extractor.name,)


@pytest.mark.parametrize("name", ["qwen"])
def test_only_an_encoder_like_sds_has_a_middle(name, extractor):
    assert extractor.with_layer("middle") is None
    with pytest.raises(ConfigurationError, match='no "middle"'):
        Diffusion(extractor.source, layer="middle").load()


def test_an_unsupported_model_class_is_rejected_by_name(tmp_path):
    (tmp_path / "config.json").write_text('{"_class_name": "UNet2DModel"}')
    with pytest.raises(ConfigurationError, match="is a UNet2DModel"):
        Diffusion(tmp_path).load()


@pytest.mark.parametrize("name", NAMED_MODELS)
def test_fast_refuses_an_editor_that_it_was_not_trained_for(name):
    with pytest.raises(ConfigurationError, match=f"not for '{name}'"):
        Protector(preset="fast", extractors=[name])


@pytest.mark.parametrize("name", ["flux"])
def test_the_command_takes_a_named_editors_weights_from_anywhere(name, vae, tmp_path):
    result = CliRunner().invoke(main, ["download", "-e", f"flux={tmp_path / 'vae'}"])
    assert result.output == "flux: ready\n"
    extractor, weight = parse_extractor("flux=someone/model/vae@0.5")
    assert (extractor.source, extractor.subfolder, weight) == ("someone/model", "vae", 0.5)
    assert extractor.get_framing_fields() == NAMED["flux"].get_framing_fields()


def test_installed_means_on_disk(tmp_path):
    NAMED["sd"].load()
    assert NAMED["sd"].is_installed() and Diffusion(tmp_path).is_installed()
    assert not Diffusion("someone/absent").is_installed()
    assert not Diffusion(tmp_path / "absent").is_installed()
