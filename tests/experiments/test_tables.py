"""The strength benchmark, with tiny seeded models in place of the real ones."""

import json
import re
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from atfs_sdk.evaluate.metrics import compute_psnr, compute_rms, compute_tone_matched_psnr
from atfs_sdk.extractors import NAMED, VQVAE, Diffusion
from benchmarks.strength import baselines, dreambooth, figures, models, scenarios
from benchmarks.strength.__main__ import main
from benchmarks.strength.comparisons import Comparison
from benchmarks.strength.context import RunContext
from benchmarks.strength.methods import Method
from benchmarks.strength.networks import FaceVQVAE, Purifier
from benchmarks.strength.output_cache import OutputCache
from benchmarks.strength.photos import Uploads
from benchmarks.strength.stargan import GeneratorV1
from benchmarks.strength.tables import TABLES
from tests.models import save_stargan
from tests.support import get_shared_path, make_portrait


@pytest.fixture
def directory(pipeline, tmp_path, monkeypatch):
    """Two labeled portraits, with a tiny model for every role."""
    for name in ("sd", "sdxl"):
        monkeypatch.setitem(NAMED, name, Diffusion(pipeline, subfolder="vae", name=name))
    monkeypatch.setattr(baselines, "SAMPLED_SD", baselines.Sampled(pipeline, subfolder="vae"))
    gan = models.load_stargan(save_stargan(tmp_path / "G.ckpt", GeneratorV1(1, 8, 1)), side=40)

    def load_tiny_model(role, _directory):
        return replace(gan, name=role, extractor=replace(gan.extractor, name=role))

    monkeypatch.setattr(models, "load_file_model", load_tiny_model)
    (tmp_path / "eval").mkdir()
    lines = ["file,set,subject_id,gender,age_at_photo,ethnicity"]
    for index, name in enumerate("ab"):
        make_portrait(48, 48).rotate(90 * index).save(tmp_path / "eval" / f"{name}.png")
        lines.append(f"eval/{name}.png,studio,{index + 1},{'fm'[index]},,group {name}")
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    return tmp_path


def run_tables(directory, tables, *options):
    main(
        [
            *tables,
            "--photos",
            str(directory),
            "--out",
            str(directory / "out"),
            "--steps",
            "3",
            *options,
        ]
    )
    return {name: figures.format_table(directory / "out", name) for name in tables}


def test_every_table_is_filled(directory):
    tables = run_tables(
        directory, sorted(TABLES.keys() - {"fine-tuning"}), "--names", "a", "--side", "40"
    )
    for name, text in tables.items():
        assert re.search(r"\| -?\d", text) and "nan" not in text, name
        assert f"strength {name} --side 40 --steps 3 --names a`" in text
    assert "| PCGrad | SD, gan | 3 |" in tables["baselines"]


def test_a_whole_pipeline_adds_sdedit_and_fine_tuning(directory, pipeline, monkeypatch):
    monkeypatch.setattr(models.load_sdedit, "__defaults__", (0.5, 2))
    monkeypatch.setattr(dreambooth, "run_dreambooth", partial(dreambooth.run_dreambooth, steps=1))
    monkeypatch.setattr(dreambooth, "compute_fid", lambda real, drawn: len(real) + len(drawn) / 10)
    small = replace(TABLES["fine-tuning"], methods=(Method("noise"),), updates=1, sample_count=2)
    monkeypatch.setitem(TABLES, "fine-tuning", small)
    tables = run_tables(
        directory, ["camera", "fine-tuning"], "--names", "a", "--pipeline", pipeline
    )
    assert "| SDEdit |" in tables["camera"] and "| noise | 1.2 |" in tables["fine-tuning"]


def test_the_figures_are_the_same_from_an_empty_cache(directory):
    def measure_records():
        run_tables(directory, ["ablation"], "--names", "a")
        lines = (directory / "out" / "ablation.jsonl").read_text().splitlines()
        return [json.loads(line) | {"seconds": 0} for line in lines]

    main(
        [
            "ablation",
            "--photos",
            str(directory),
            "--names",
            "a",
            "--controls-only",
            "--out",
            str(directory / "out"),
        ]
    )
    cached = sorted((directory / "out" / "kept").rglob("*"))
    from_cache = measure_records()
    assert sorted((directory / "out" / "kept").rglob("*")) == cached
    shutil.rmtree(directory / "out")
    assert measure_records() == from_cache


def test_noise_has_no_margin_in_any_scenario(directory):
    table = Comparison(
        Uploads(("a",), 48), (Method("noise"),), scenarios=(scenarios.DIRECT, scenarios.JPEG_75)
    )
    records = list(table.measure(RunContext([directory], directory)))
    assert [(record["margin"], record["retoned"]) for record in records] == [(0, 0)] * 2
    assert records[0]["noise_psnr"] != records[1]["noise_psnr"]


def test_subtraction_removes_a_deterministic_perturbation(directory):
    context = RunContext([directory], directory)
    clean = make_portrait(48, 48).point(lambda v: 20 + v * 0.8)
    _, noisy = scenarios.DIRECT.create_controls(context, clean, 6)
    assert scenarios.SUBTRACTED.apply(context, Method("noise"), noisy).tobytes() == clean.tobytes()


def test_tone_matching_undoes_only_a_loss_of_contrast():
    photo = make_portrait()
    low_contrast = photo.point(lambda v: 60 + v * 0.6)
    assert (
        compute_psnr(compute_rms(photo, low_contrast)) < 20
        and compute_tone_matched_psnr(photo, low_contrast) > 50
    )
    assert compute_tone_matched_psnr(photo, photo.rotate(180)) < 15


def test_the_cache_is_cleared_when_a_models_output_changes(tmp_path):
    runs, photo = [], make_portrait()

    def rotate(angle, image):
        runs.append(image)
        return image.rotate(angle)

    for angle in (180, 180, 90):
        cached = OutputCache(tmp_path, "weights", partial(rotate, angle)).get_output(photo)
        assert np.array_equal(cached, photo.rotate(angle))
    assert runs.count(photo) == 2


@pytest.mark.parametrize(
    ("name", "network"), [("vqvae_faces", FaceVQVAE), ("realesrgan", Purifier)]
)
def test_a_published_network_reconstructs_the_photo(name, network):
    model = models.load_evaluation_model(
        name, network, get_shared_path("opponents", f"{name}.safetensors")
    )
    assert (
        15
        < compute_psnr(compute_rms(make_portrait(96, 96), model.edit(make_portrait(96, 96))))
        < 40
    )


def test_gradients_pass_through_the_quantizer():
    model = models.load_small_editor(
        "vq", VQVAE, get_shared_path("opponents", "vqvae_cifar.safetensors")
    )
    pixels = baselines.to_device_tensor(make_portrait(32, 32)).requires_grad_()
    assert torch.autograd.grad(model.outputs[0](pixels).sum(), pixels)[0].abs().min() > 0


def test_the_manual_shows_the_committed_figures():
    pages = [page.read_text("utf-8") for page in figures.list_pages()]
    assert list(map(figures.fill_tables, pages)) == pages, (
        "Run: python -m benchmarks.strength.figures"
    )
    shown = re.findall(r"<!-- table: (\S+) -->", "".join(pages))
    assert sorted(shown) == sorted(path.stem for path in figures.PUBLISHED.glob("*.jsonl"))
