"""Files that released versions sealed, with the secret "stored", stay readable."""

import io
import shutil

import pytest

from atfs_sdk import Protector, Upload
from atfs_sdk.integrations.gate import Gate
from atfs_sdk.integrations.originals import Originals
from tests.support import ROOT, compute_difference, decode_image

STORED = ROOT / "tests" / "stored"


def passes_unchanged(data, secret="stored", **settings):
    gate = Gate(Protector(preset="fast", **settings), secret=secret)
    return gate.process_upload(io.BytesIO(data), Upload()).data == data


@pytest.mark.parametrize("extension", ["jpg", "png", "webp", "avif", "gif", "tiff", "bmp"])
def test_a_version_2_seal_passes_a_default_gate(extension):
    data = (STORED / "seal-2" / f"photo.{extension}").read_bytes()
    assert b"atfs-seal-2:06:00:" in data and passes_unchanged(data)
    assert not passes_unchanged(data, secret="other")
    assert not passes_unchanged(data, epsilon=7 / 255)


def test_a_version_2_seal_keeps_its_levels_and_quality():
    data = (STORED / "seal-2" / "levels-8-quality-90.jpg").read_bytes()
    assert passes_unchanged(data, epsilon=8 / 255, quality=90)
    assert not passes_unchanged(data, epsilon=9 / 255, quality=90)
    assert not passes_unchanged(data, quality=95)


def test_the_original_of_a_version_2_seal_is_found_and_deleted(tmp_path):
    shutil.copytree(STORED / "originals-2", tmp_path, dirs_exist_ok=True)
    photo, originals = (STORED / "seal-2" / "photo.png").read_bytes(), Originals(tmp_path)
    assert (
        0 < compute_difference(decode_image(originals.read(photo)), decode_image(photo)).max() <= 6
    )
    assert originals.delete(photo) and not list(tmp_path.iterdir())


def test_a_version_3_seal_keeps_its_generator_settings():
    default = (STORED / "seal-3" / "default.png").read_bytes()
    stripes = (STORED / "seal-3" / "unmasked-stripes-quality-90.jpg").read_bytes()
    assert passes_unchanged(default) and not passes_unchanged(default, masking=False)
    assert passes_unchanged(stripes, target="stripes", masking=False)
    assert not passes_unchanged(stripes, target="stripes")
