import os

import numpy as np
import pytest
from PIL import Image, ImageFilter
from scipy.ndimage import gaussian_filter

from atfs_sdk import ConfigurationError, Protector
from atfs_sdk.evaluate.distortions import add_noise
from atfs_sdk.evaluate.metrics import measure_similarity
from atfs_sdk.evaluate.round_trip import run_editor
from atfs_sdk.extractors import CartoonGAN, Diffusion
from atfs_sdk.gradient.networks import load_network
from atfs_sdk.one_pass import runner
from atfs_sdk.one_pass.metadata import WEIGHTS_DIRECTORY, NetworkMetadata
from benchmarks.strength.fairness import measure_skin_contrast
from tests.models import make_tiny_extractor, measure_film_correlation
from tests.support import compute_difference, get_shared_path, make_portrait, run_python


def test_it_needs_no_download_and_no_torch(tmp_path):
    code = """
import sys, numpy, atfs_sdk
protector = atfs_sdk.Protector(device="cpu")
protector.protect(numpy.zeros((64, 64, 3), "uint8"))
print(protector.warm_up().preset, "torch" in sys.modules)"""
    assert (
        run_python(code, env=os.environ | {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"})
        == "fast False"
    )


def test_the_shipped_weights_are_small():
    assert (
        0
        < sum(path.stat().st_size for path in WEIGHTS_DIRECTORY.glob("*.safetensors"))
        <= 5 * 2**20
    )


def test_a_retry_gives_the_same_pixels_but_another_photo_gets_other_noise():
    protector, photo = Protector(preset="fast"), np.array(make_portrait(512, 512))
    modified = photo.copy()
    modified[0, 0, 0] ^= 1
    first, repeated, other = (
        protector.protect(image).astype(int) - image for image in (photo, photo, modified)
    )
    assert np.array_equal(first, repeated)
    assert (np.abs(first - other) > 6).mean() > 0.02


def compute_perturbation(photo, **settings):
    protected = Protector(preset="fast", **settings).protect(photo)
    return np.asarray(protected, float) - np.asarray(photo)


def compute_rms(values):
    return np.sqrt(np.square(values).mean())


@pytest.mark.parametrize("size", [(512, 512), (701, 603), (2100, 1600)])
def test_the_perturbation_covers_the_photo_and_is_achromatic(size):
    photo = make_portrait(*size).point(lambda level: 10 + level * 0.9)
    perturbation = compute_perturbation(photo)
    assert np.abs(perturbation).max() == 6 and not np.ptp(perturbation, 2).any()
    assert (
        min(compute_rms(part) for axis in (0, 1) for part in np.array_split(perturbation, 16, axis))
        > 1.5
    )


@pytest.mark.parametrize("survive_jpeg", [None, 75])
@pytest.mark.parametrize("color", [(70, 45, 35), (235, 195, 175), (110, 160, 230)])
def test_skin_and_sky_get_faint_grain_with_no_bands_or_lattice(color, survive_jpeg):
    perturbation = compute_perturbation(
        Image.new("RGB", (256, 256), color), survive_jpeg=survive_jpeg
    )[..., 0]
    assert (
        0.75 < compute_rms(perturbation) <= 3.05
        and compute_rms(gaussian_filter(perturbation, 1.5)) <= 0.9
    )
    # Whatever repeats shows as one frequency. None may reach half a level.
    assert np.abs(np.fft.fft2(perturbation)).max() / perturbation.size < 0.5


@pytest.mark.parametrize("color", [(0.27, 0.18, 0.14), (0.92, 0.76, 0.69), (0.43, 0.63, 0.9)])
def test_survive_jpeg_gives_skin_and_sky_mostly_film_grain(color):
    path = WEIGHTS_DIRECTORY / "grain-jpeg.safetensors"
    assert measure_film_correlation(load_network(path, NetworkMetadata.read(path)), color) > 0.7


def test_the_perturbation_of_a_protected_photo_differs_from_the_first():
    photo = make_portrait(256, 256).filter(ImageFilter.GaussianBlur(0.5))
    first, second = compute_perturbation(photo), compute_perturbation(Protector().protect(photo))
    assert compute_rms(first - second) > compute_rms(first)


@pytest.mark.parametrize("target", [None, "stripes"])
@pytest.mark.parametrize(
    ("size", "mode"),
    [
        ((1, 1), "RGB"),
        ((3, 5), "RGB"),
        ((77, 51), "RGB"),
        ((64, 48), "L"),
        ((9, 2001), "RGB"),
        ((531, 521), "RGB"),
    ],
)
def test_the_shipped_graphs_agree_with_the_torch_definitions(size, mode, target):
    photo = make_portrait(*size).convert(mode)
    exported, defined = (
        compute_perturbation(photo, backend=backend, target=target, precision="float32")
        for backend in ("onnx", "torch")
    )
    assert np.abs(exported - defined).max() <= 1 and (exported != defined).mean() < 0.002


@pytest.mark.parametrize("target", [None, "stripes"])
@pytest.mark.parametrize("size", [(40, 700), (700, 40)])
def test_tiled_inference_equals_one_pass(size, target, monkeypatch):
    untiled = compute_perturbation(make_portrait(*size), target=target)
    monkeypatch.setattr(runner, "_STRIP_PIXELS", 1)
    assert (compute_perturbation(make_portrait(*size), target=target) != untiled).mean() < 0.001


@pytest.mark.parametrize("masking", [True, False])
@pytest.mark.parametrize("survive_jpeg", [None, 75])
def test_the_int8_graphs_agree_with_the_float32_weights(survive_jpeg, masking):
    options = {"survive_jpeg": survive_jpeg, "masking": masking}
    actual = compute_perturbation(make_portrait(), **options)
    expected = compute_perturbation(make_portrait(), precision="float32", **options)
    assert 0 < compute_rms(actual - expected) < 0.2 * compute_rms(expected)
    assert Protector(preset="fast", **options).warm_up().precision == "int8"


def test_an_extractor_is_known_by_its_weights_and_not_by_its_name():
    Protector(preset="fast", extractors=[Diffusion("stabilityai/sd-vae-ft-mse", name="mine")])
    for target in (None, "stripes"):
        for other_weights in (
            make_tiny_extractor(name="sd"),
            Diffusion("stabilityai/sd-vae-ft-ema", name="sd"),
        ):
            with pytest.raises(ConfigurationError, match="not for 'sd' as given"):
                Protector(preset="fast", extractors=[other_weights], target=target)


def test_steps_refine_it_on_the_real_encoders(recorder):
    refined = Protector(preset="fast", steps=2, hooks=[recorder]).protect_file(
        make_portrait(32, 32)
    )
    assert refined.data != Protector(preset="fast").protect_file(make_portrait(32, 32)).data
    assert refined.report.extractors == ("sd", "sdxl")
    assert [detail for event_name, _, detail in recorder.events if event_name == "step"] == [
        (1, 2),
        (2, 2),
    ]


def test_the_default_is_trained_for_all_three_families():
    assert {"sd", "cartoongan", "vq-vae"} < set(Protector(preset="fast").warm_up().extractors)


@pytest.mark.parametrize("survive_jpeg", [None, 75])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_every_skin_tone_gets_about_the_contrast_of_the_lightest(mode, survive_jpeg):
    protector, contrasts = Protector(preset="fast", survive_jpeg=survive_jpeg), []
    for color in [(205, 160, 140), (170, 120, 90), (130, 85, 60), (95, 62, 48), (75, 55, 52)]:
        image = Image.new("RGB", (128, 128), color).convert(mode)
        pair = (image.convert("RGB") for image in (image, protector.protect(image)))
        contrasts.append(measure_skin_contrast(*pair)["contrast"])
    assert 0.7 * contrasts[0] < min(contrasts) and max(contrasts) < 1.2 * contrasts[0]


def test_the_default_damages_a_real_gan_more_than_noise_of_the_whole_epsilon():
    model = CartoonGAN(get_shared_path("opponents", "cartoongan_hayao.safetensors"))
    photo = make_portrait(192, 192)
    inputs = photo, Protector(preset="fast").protect(photo), add_noise(photo, 6)
    reference, protected, noisy = (run_editor(image, model, "cpu") for image in inputs)
    margin_db = (
        measure_similarity(reference, noisy).psnr - measure_similarity(reference, protected).psnr
    )
    assert margin_db > 1


@pytest.mark.parametrize("target", [None, "stripes"])
def test_survive_jpeg_selects_other_weights(target):
    plain, jpeg_robust = (
        Protector(preset="fast", target=target, survive_jpeg=q) for q in (None, 80)
    )
    assert (
        compute_difference(
            plain.protect(make_portrait()), jpeg_robust.protect(make_portrait())
        ).mean()
        > 0.5
    )


@pytest.mark.parametrize(
    "setting",
    [
        {"extractors": ["vq"]},
        {"extractors": ["sd", ("sdxl", 2)]},
        {"target": "moire"},
        {"target": "stripes", "network": WEIGHTS_DIRECTORY / "grain.safetensors"},
        {"target": make_portrait()},
        {"survive_jpeg": 60},
        {"backend": "tensorrt"},
        {"precision": "bfloat16"},
    ],
)
def test_an_unsupported_setting_is_rejected_on_creation(setting):
    with pytest.raises(ConfigurationError, match='preset="strong"'):
        Protector(device="cpu", **setting)
