import sys

import pytest
import torch
from diffusers import AutoencoderKL, VQModel
from PIL import Image, ImageOps

from atfs_sdk import ConfigurationError, Protector
from atfs_sdk.extractors import (
    NAMED,
    VQ,
    VQVAE,
    CartoonGAN,
    Custom,
    CycleGAN,
    Diffusion,
    StarGANv1,
    StarGANv2,
    TinyAutoencoder,
)
from atfs_sdk.extractors.architectures.stargan import EncoderV1, EncoderV2
from atfs_sdk.geometry.targets import create_target_image
from atfs_sdk.gradient.attack import NO_FACE
from atfs_sdk.gradient.encoder import Encoder
from atfs_sdk.gradient.face_boxes import find_faces
from tests import models
from tests.models import image_to_tensor, make_tiny_extractor
from tests.support import compute_difference, encode_image, get_shared_path, make_portrait


@torch.no_grad()
def test_diffusers_features_are_what_their_pipelines_read(tmp_path):
    x = image_to_tensor(make_portrait()) * 2 - 1
    vae, vq = models.save_autoencoder(tmp_path / "vae"), models.save_vq(tmp_path / "repo" / "movq")
    mean = AutoencoderKL.from_pretrained(vae).encode(x).latent_dist.mode()
    torch.testing.assert_close(Diffusion(vae).load()(x), mean)
    latents = VQModel.from_pretrained(vq).encode(x).latents
    torch.testing.assert_close(VQ(vq.parent, subfolder="movq").load()(x), latents)


def test_one_perturbation_lowers_a_diffusion_a_gan_and_a_vq_loss(tmp_path):
    extractors = [
        Diffusion("stabilityai/sd-vae-ft-mse"),
        StarGANv1(models.save_stargan(tmp_path / "1.ckpt", EncoderV1([0] * 5)), side=64),
        StarGANv2(models.save_stargan(tmp_path / "2.ckpt", EncoderV2(), "generator"), side=64),
        VQ(models.save_vq(tmp_path / "vq")),
    ]
    photo = make_portrait(512, 512).crop((0, 300, 64, 364))
    output = Protector(preset="paper", steps=6, extractors=extractors).protect(photo)
    for encoder in map(Encoder, extractors):
        target_features = encoder(torch.tensor(create_target_image("stripes", (64, 64))))
        before, after = (
            (encoder(image_to_tensor(value)) - target_features).square().sum()
            for value in (photo, output)
        )
        assert after < 0.99 * before


def test_a_face_extractor_works_on_the_face():
    photo = make_portrait(512, 512)
    box, *false_faces = find_faces(photo)
    assert box.top < 100 < 150 < box.top + box.height < 260
    assert 120 < box.left < 200 < 250 < box.left + box.width < 330
    protector = Protector(
        preset="paper", steps=2, extractors=[make_tiny_extractor(face=True, side=64)]
    )
    perturbation = torch.from_numpy(compute_difference(protector.protect(photo), photo).sum(2))
    for other in false_faces:
        other.crop(perturbation).zero_()
    assert box.crop(perturbation).sum() == perturbation.sum() > 0
    assert protector.protect_file(photo).report.notes == ()


@pytest.mark.parametrize("name", ["congress_D000096", "congress_R000599", "london_082_03"])
def test_a_portrait_has_exactly_one_face(name):
    photo = Image.open(get_shared_path("photos", "train", f"{name}.jpg"))
    assert len(find_faces(ImageOps.cover(photo, (256, 256), Image.Resampling.LANCZOS))) == 1


def test_without_a_face_it_uses_the_whole_image_and_adds_a_note():
    protector = Protector(
        preset="strong", steps=2, extractors=[make_tiny_extractor(face=True, side=64)]
    )
    report = protector.protect_file(
        encode_image(make_portrait(512, 512).crop((0, 300, 200, 500)), "PNG")
    ).report
    assert report.notes == (NO_FACE,) and report.psnr < 46


def test_the_users_module_is_left_as_it_was():
    module = models.make_tiny_module().train()
    Protector(preset="strong", steps=1, extractors=[Custom(module)]).protect(make_portrait())
    assert module.training and all(p.requires_grad and p.grad is None for p in module.parameters())


def test_a_module_wrapped_again_is_read_again():
    module, fingerprints = models.make_tiny_module(), set()
    for _ in range(2):
        fingerprints.add(
            Protector(preset="strong", extractors=[Custom(module)]).warm_up().fingerprint
        )
        torch.nn.init.ones_(module[0].bias)
    assert len(fingerprints) == 2


def test_missing_or_wrong_weights_give_a_hint(tmp_path):
    (tmp_path / "junk.ckpt").write_bytes(b"junk")
    damaged = models.save_autoencoder(tmp_path / "damaged")
    next(damaged.glob("*.safetensors")).write_bytes(b"junk")
    for extractor, hint in [
        (Diffusion(tmp_path / "absent"), "atfs download"),
        (Diffusion(damaged), "damaged copy"),
        (VQ(models.save_autoencoder(tmp_path / "vae")), "Check the name"),
        (CartoonGAN(tmp_path / "junk.ckpt"), "safetensors file"),
        (StarGANv1(tmp_path / "absent.ckpt"), "200000-G.ckpt"),
        (StarGANv2(tmp_path / "junk.ckpt"), "100000_nets_ema.ckpt"),
    ]:
        with pytest.raises(ConfigurationError, match=hint):
            Protector(preset="strong", extractors=[extractor]).protect(make_portrait())


def test_faces_name_their_extra(monkeypatch):
    photo = make_portrait()
    monkeypatch.setitem(sys.modules, "skimage", None)
    with pytest.raises(ConfigurationError, match="`faces` extra"):
        Protector(preset="strong", extractors=[make_tiny_extractor(face=True)]).protect(photo)


def test_a_gated_model_names_the_licence_and_the_token(monkeypatch):
    from huggingface_hub.errors import GatedRepoError

    def refuse(*_, **__):
        raise OSError("not a valid model identifier") from GatedRepoError.__new__(GatedRepoError)

    monkeypatch.setattr(AutoencoderKL, "load_config", refuse)
    with pytest.raises(ConfigurationError, match=r"Accept its licence.*HF_TOKEN"):
        Diffusion("someone/gated").load()


def test_auto_reduces_precision_only_where_that_was_validated(monkeypatch, tmp_path):
    monkeypatch.setattr("atfs_sdk.gradient.backends.selection.has_bfloat16", lambda _: True)
    assert [name for name in NAMED if NAMED[name].precisions != ("float32",)] == ["sd"]
    unproven = Diffusion(models.save_autoencoder(tmp_path))
    assert Protector(preset="strong", extractors=[unproven]).warm_up().precision == "float32"
    with pytest.raises(ConfigurationError, match="'sdxl' is not safe in bfloat16"):
        Protector(preset="strong", precision="bfloat16")


@torch.no_grad()
def test_a_diffusion_model_can_be_read_at_its_middle_or_its_output(tmp_path):
    x, directory = image_to_tensor(make_portrait()) * 2 - 1, models.save_autoencoder(tmp_path)
    vae = AutoencoderKL.from_pretrained(directory)
    torch.testing.assert_close(Diffusion(directory, layer="output").load()(x), vae(x).sample)
    middle = vae.encoder.down_blocks[0](vae.encoder.conv_in(x))
    torch.testing.assert_close(Diffusion(directory, layer="middle").load()(x), middle)


@pytest.mark.parametrize(
    ("extractor_class", "name"),
    [
        (CartoonGAN, "cartoongan_hayao"),
        (CycleGAN, "cyclegan_vintage"),
        (VQVAE, "vqvae_cifar"),
        (TinyAutoencoder, "taef2"),
    ],
)
def test_small_editors_compute_what_an_independent_implementation_does(
    extractor_class, name, monkeypatch
):
    monkeypatch.syspath_prepend(get_shared_path())
    extractor = extractor_class(get_shared_path("opponents", f"{name}.safetensors"))
    x = image_to_tensor(make_portrait(40, 32))
    black, white = extractor.input_range
    output = (extractor.editor()(x * (white - black) + black) - black) / (white - black)
    expected = __import__("opponents").load(name)(x)
    torch.testing.assert_close(output.clamp(0, 1), expected, atol=1e-4, rtol=0)


def test_stargan_v1_covers_both_published_sizes_unless_side_is_given(tmp_path):
    path = models.save_stargan(tmp_path / "200000-G.ckpt", EncoderV1([0] * 5))
    x = image_to_tensor(make_portrait(32, 32))
    single_size, both_sizes = (
        Encoder(value)(x).flatten() for value in (StarGANv1(path, side=128), StarGANv1(path))
    )
    halved = Encoder(StarGANv1(path, side=128))(torch.nn.functional.avg_pool2d(x, 2)).flatten()
    torch.testing.assert_close(
        both_sizes, torch.cat([single_size, 2 * halved]), atol=1e-3, rtol=1e-3
    )
    assert StarGANv1(path).side == 256
