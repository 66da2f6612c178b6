import json
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from PIL import Image, ImageFilter, ImageOps
from torch import nn

from atfs_sdk import BadImage, ConfigurationError, Protector
from atfs_sdk.cli import main
from atfs_sdk.evaluate import verify
from atfs_sdk.evaluate.distortions import add_noise, distort
from atfs_sdk.evaluate.metrics import compute_rms
from atfs_sdk.evaluate.pairs import read_pair
from atfs_sdk.evaluate.visibility import measure_visibility
from atfs_sdk.extractors import Diffusion, Extractor
from tests.models import make_tiny_extractor
from tests.support import make_portrait

PHOTO = make_portrait(256, 256).crop((64, 8, 160, 104))


@pytest.fixture(scope="module")
def protected():
    return Protector(preset="strong", steps=12, extractors=["sd"]).protect(PHOTO)


@pytest.mark.parametrize(
    "copy",
    [
        distort(PHOTO, "jpeg50"),
        PHOTO.filter(ImageFilter.GaussianBlur(2)),
        PHOTO.point(lambda v: v * 0.6),
    ],
    ids=["recompressed", "blurred", "darkened"],
)
def test_an_ordinary_change_never_passes(copy):
    assert not verify(PHOTO, copy, models=["sd"], after=[]).passed


def test_a_protected_photo_passes_and_jpeg_reduces_its_margin(protected):
    verdict = verify(PHOTO, protected, models=["sd"], after=["jpeg50"])
    direct, downscaled, distorted = verdict.comparisons
    assert verdict.passed and direct.margin > distorted.margin + 2
    assert downscaled is verdict.downscaled and downscaled.margin < direct.margin
    assert 0.2 < verdict.visibility.blotch < verdict.visibility.smooth < 6


@dataclass(frozen=True)
class Sharpening(Extractor):
    """A model that triples whatever repeats every second column."""

    convolutional = True

    def load(self):
        return nn.Identity()

    def editor(self):
        comb = nn.Conv2d(3, 3, (1, 9), padding=(0, 4), groups=3, bias=False)
        comb.weight.data[:] = torch.tensor([1, -1] * 4 + [1]) * 2 / 9 + torch.eye(9)[4]
        return comb


COMB, FEATURES = Sharpening(name="comb"), make_tiny_extractor(name="no decoder")


def test_a_pass_that_a_modest_resize_undoes_is_called_fragile(tmp_path, monkeypatch):
    clean = np.asarray(PHOTO) // 2 + 64
    Image.fromarray(clean).save(tmp_path / "a.png")
    Image.fromarray(clean + np.tile(np.uint8([[8], [0]]), (48, 1)) - 4).save(tmp_path / "b.png")
    monkeypatch.setitem(sys.modules, "verify_models", SimpleNamespace(COMB=COMB, FEATURES=FEATURES))
    command = ["verify", str(tmp_path / "a.png"), str(tmp_path / "b.png"), "--quick"]
    command += ["-e", "verify_models:FEATURES", "-e", "verify_models:COMB"]
    text = CliRunner().invoke(main, command).output
    assert "FRAGILE on comb" in text and "PASS" not in text and "as blotches" in text
    line = json.loads(CliRunner().invoke(main, [*command, "--json"]).stdout)
    assert line["passed"] and line["fragile"] and list(line["features"]) == ["no decoder"]
    assert line["looks"]["smooth"] == pytest.approx(4)
    assert "weight" in CliRunner().invoke(main, [*command, "-e", "sd@2"]).output


def test_every_installed_model_is_reported_and_none_is_downloaded(monkeypatch):
    extractors = (Sharpening(name="sd"), Diffusion("nobody/nothing", name="absent"), COMB, FEATURES)
    monkeypatch.setattr(
        "atfs_sdk.evaluate.verdict.NAMED", {model.name: model for model in extractors}
    )
    verdict = verify(PHOTO, add_noise(PHOTO, 3), after=[])
    assert [element.model for element in verdict.comparisons] == ["sd", "comb"]
    assert verdict.features == {"no decoder": pytest.approx(0, abs=0.3)}
    with pytest.raises(ConfigurationError, match="has a decoder"):
        verify(PHOTO, PHOTO, models=[FEATURES])


def test_visibility_separates_bands_from_grain_and_smooth_from_textured():
    flat, columns = np.full((64, 64, 3), 128), np.arange(64)[:, None]
    textured = flat + (columns >= 32) * np.random.RandomState(0).randint(-60, 60, (64, 64, 1))

    def measure_arrays(photo, perturbation):
        return measure_visibility(
            *(
                Image.fromarray(element.astype(np.uint8))
                for element in (photo, photo + perturbation)
            )
        )

    assert measure_arrays(flat, 4) == pytest.approx((4, 4), abs=1e-3)
    assert measure_arrays(flat, columns % 2 * 8 - 4).blotch < 0.5
    assert measure_arrays(textured, (columns >= 32) * 4).smooth == 0


def test_the_command_reports_each_photo_of_a_directory(protected, tmp_path):
    for directory, image in [("clean", PHOTO), ("out", protected)]:
        (tmp_path / directory).mkdir()
        image.save(tmp_path / directory / ("a.png" if directory == "clean" else "a.png.bmp"))
    PHOTO.save(tmp_path / "clean" / "forgotten.png")
    directories = [str(tmp_path / name) for name in ("clean", "out")]
    sheets = tmp_path / "sheets"
    result = CliRunner().invoke(
        main, ["verify", *directories, "--quick", "--json", "--sheet", str(sheets)]
    )
    first, second = map(json.loads, result.stdout.splitlines())
    assert (result.exit_code, first["passed"], second["passed"]) == (2, True, False)
    assert first["comparisons"][0]["margin"] > 3 and "0 files" in second["error"]
    assert Image.open(sheets / "a.png.png").width > 4 * PHOTO.width


def test_an_unchanged_photo_exits_with_1(tmp_path):
    make_portrait(48, 48).save(path := tmp_path / "a.png")
    result = CliRunner().invoke(main, ["verify", str(path), str(path), "--quick"])
    assert result.exit_code == 1 and "FAIL" in result.output and "does not show" in result.output


def test_a_resized_copy_is_accepted_but_another_photo_is_not():
    assert [
        element.size for element in read_pair(make_portrait(400, 300), make_portrait(133, 100))
    ] == [(133, 100)] * 2
    for other in (ImageOps.mirror(make_portrait(400, 300)), make_portrait(300, 300)):
        with pytest.raises(BadImage, match="differ"):
            read_pair(make_portrait(400, 300), other)


def test_each_distortion_does_what_its_name_says():
    gray = Image.new("RGB", (100, 60), "grey")
    assert compute_rms(gray, distort(gray, "noise5")) == pytest.approx(5, abs=0.1)
    assert distort(PHOTO, "crop50").tobytes() == PHOTO.crop((24, 24, 72, 72)).tobytes()
    assert (distort(gray, "scale75").size, distort(gray, "resize75").size) == ((75, 45), gray.size)
    assert (
        compute_rms(PHOTO, distort(PHOTO, "blur3"))
        > compute_rms(PHOTO, distort(PHOTO, "blur1"))
        > 1
    )
    with pytest.raises(ConfigurationError, match="cannot hold 'crop90'"):
        verify(PHOTO, PHOTO, after=["crop90"])


@pytest.mark.parametrize("level", [0, 0.4, 5.5, 6])
def test_the_noise_has_the_requested_rms(level):
    gray = Image.fromarray(np.full((100, 100, 3), 128, np.uint8))
    assert compute_rms(gray, add_noise(gray, level)) == pytest.approx(level, abs=0.02)
