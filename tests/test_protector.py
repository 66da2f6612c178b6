import inspect
import io
import math
import os
import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from atfs_sdk import (
    BadImage,
    ConfigurationError,
    ProtectionFailed,
    Protector,
    Skip,
    Skipped,
    process,
)
from atfs_sdk.gradient.backends.selection import limit_threads
from atfs_sdk.testing import FakeProtector
from tests.models import make_tiny_extractor
from tests.support import compute_difference, decode_image, encode_image, make_portrait, run_python


def test_each_input_type_gives_the_same_pixels(png, tmp_path):
    protector, path = Protector(preset="fast"), tmp_path / "a.png"
    path.write_bytes(png)
    array = protector.protect(np.asarray(make_portrait()))
    assert isinstance(array, np.ndarray) and array.flags.writeable
    image = protector.protect(make_portrait())
    assert isinstance(image, Image.Image) and np.array_equal(image, array)
    half_read = io.BytesIO(png)
    half_read.read(10)
    for source in (png, bytearray(png), path, str(path), half_read):
        assert np.array_equal(decode_image(protector.protect(source)), array)
    assert half_read.tell() == 10


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_the_report_describes_the_output_as_decoded(format):
    data = encode_image(make_portrait(), format)
    result = Protector(device="cpu").protect_file(data)
    difference, report = (
        compute_difference(decode_image(data), decode_image(result.data)),
        result.report,
    )
    assert (result.format, result.content_type) == (format, Image.MIME[format])
    assert Image.registered_extensions()[result.extension] == format
    assert report.largest_change == difference.max()
    assert report.psnr == pytest.approx(10 * math.log10(255**2 / np.square(difference).mean()))
    assert (report.preset, report.extractors[:2], report.device) == ("fast", ("sd", "sdxl"), "cpu")
    assert (report.backend, report.precision) == ("onnx", "int8") and report.seconds > 0


def test_the_fingerprint_follows_weights_and_settings():
    base = {"preset": "strong", "extractors": [make_tiny_extractor()]}
    overrides = [
        {},
        {"epsilon": 4 / 255},
        {"steps": 3},
        {"masking": False},
        {"extractors": [make_tiny_extractor(aim="drain")]},
        {"target": "busy"},
        {"preset": "paper"},
        {"max_side": 9},
    ]
    overrides += [
        {"extractors": [make_tiny_extractor(1, name="tiny0")]},
        {"survive_jpeg": 75},
        {"output_format": "png"},
    ]
    fingerprints = [
        Protector(**base | override).warm_up().fingerprint
        for override in [*overrides, {"max_bytes": 9}]
    ]
    assert len(set(fingerprints)) == len(overrides) and fingerprints[0] == fingerprints[-1]


@pytest.mark.parametrize(
    ("setting", "hint"),
    [
        ({"epsilon": 6}, "6/255"),
        ({"epsilon": 0.003}, "under one 8-bit level"),
        ({"epsilon": math.nan}, "such as 6/255"),
        ({"preset": "best"}, "strong"),
        ({"preset": "strong", "steps": 0}, "1 or more"),
        ({"steps": 2.5}, "whole number"),
        ({"preset": "paper", "steps": 1, "epsilon": 1 / 255}, "Increase steps"),
        ({"preset": "paper", "survive_jpeg": 75}, "strong"),
        ({"extractors": "sd"}, "a list"),
        ({"extractors": []}, "a list"),
        ({"extractors": ["no-such-model"]}, "must be one of .*sdxl.*not 'no-such-model'"),
        ({"preset": "fast", "extractors": ["flux"]}, "not for 'flux'.*strong"),
        ({"extractors": ["sd", "sd"]}, "own name"),
        ({"extractors": [("sd", 0)]}, "above 0"),
        ({"target": "dots"}, "PIL image"),
        ({"masking": "false"}, "True or False"),
        ({"backend": "jax"}, "onnx"),
        ({"device": "tpu"}, "cuda"),
        ({"survive_jpeg": 101}, "1 to 100"),
        ({"max_side": 0}, "1 or more"),
        ({"max_pixels": None}, "whole number"),
        ({"output_format": "EPS"}, "JPEG"),
        ({"network": "absent.safetensors"}, "atfs train"),
        ({"hooks": [print]}, "on_protected"),
    ],
)
def test_an_invalid_setting_raises_with_a_hint(setting, hint):
    with pytest.raises(ConfigurationError, match=hint):
        Protector(**setting)


def test_an_unavailable_device_or_precision_raises(png):
    with pytest.raises(ConfigurationError, match='device="cpu"'):
        Protector(device="cuda:99").protect(png)
    with pytest.raises(ConfigurationError, match="not safe in float16"):
        Protector(preset="strong", precision="float16").protect(png)


@pytest.mark.parametrize(
    "value",
    [
        None,
        7,
        io.StringIO("text"),
        "absent.jpg",
        np.zeros((8, 8, 3)),
        np.zeros((3, 8, 8), "uint8"),
        np.zeros((0, 8), "uint8"),
    ],
)
def test_an_invalid_input_raises_bad_image(value):
    with pytest.raises(BadImage):
        Protector().protect(value)


class DecisionHook:
    def __init__(self, should_protect):
        self.should_protect = should_protect


def test_only_a_returned_skip_skips_a_photo(png, recorder):
    with pytest.raises(Skipped, match="staff"):
        Protector(hooks=[DecisionHook(lambda _: Skip("staff")), recorder]).protect(png)
    with pytest.raises(ConfigurationError, match=r"Skip\(reason\)"):
        Protector(hooks=[DecisionHook(lambda _: False), recorder]).protect(png)

    def raise_skipped(_):
        raise Skipped("not by returning")

    with pytest.raises(ProtectionFailed):
        Protector(hooks=[DecisionHook(raise_skipped), recorder]).protect(png)
    assert recorder.event_names == ["skipped", "error", "error"]


def test_a_failing_observer_is_logged_and_changes_nothing(png, recorder, caplog):
    class FailingHook:
        on_step = on_protected = staticmethod(lambda *_: 1 / 0)

    options = {"preset": "strong", "steps": 2, "extractors": [make_tiny_extractor()]}
    output = Protector(**options, hooks=[FailingHook(), recorder]).protect(png)
    assert output == Protector(**options).protect(png)
    assert recorder.event_names == ["step", "step", "protected"]
    assert caplog.text.count("ZeroDivisionError") == 3


def test_threads_share_a_protector_whatever_their_torch_mode(png):
    protector = Protector(preset="strong", steps=3, extractors=[make_tiny_extractor(5)])

    def protect(mode):
        with mode():
            return protector.protect(png)

    with ThreadPoolExecutor(3) as pool:
        outputs = set(
            pool.map(protect, [torch.inference_mode, torch.no_grad, torch.enable_grad] * 2)
        )
    assert outputs == {pickle.loads(pickle.dumps(protector)).protect(png)}


def test_it_works_after_a_fork_even_if_the_parent_used_it():
    code = """
import os, signal, numpy, atfs_sdk
protector = atfs_sdk.Protector(preset="fast", device="cpu")
photo = numpy.random.RandomState(0).randint(0, 255, (256, 256, 3), "uint8")
for _ in range(2):
    if not os.fork():
        signal.alarm(100)
        os._exit(int((protector.protect(photo) == photo).all()))
    print(os.wait()[1])
    protector.protect(photo)"""
    assert run_python(code, env=os.environ | {"OMP_NUM_THREADS": "2"}).split() == ["0", "0"]


def test_the_thread_count_follows_the_cpu_quota(monkeypatch):
    thread_count = torch.get_num_threads()
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("loky.cpu_count", lambda: 1)
    torch.set_num_threads(4)
    try:
        limit_threads()
        assert process.get_thread_count() == torch.get_num_threads() == 1
    finally:
        torch.set_num_threads(thread_count)


def test_the_fake_records_raises_and_imports_no_torch(png):
    fake = FakeProtector()
    assert fake.protect_file(png).report.preset == "fake" and fake.calls[0].photo is png
    fake.error = BadImage("on request")
    with pytest.raises(BadImage, match="on request"):
        fake.protect(png)
    code = """
import sys, numpy, atfs_sdk.testing
atfs_sdk.testing.FakeProtector(extractors=["vq"]).protect(numpy.zeros((8, 8), "uint8"))
print("torch" in sys.modules)"""
    assert run_python(code, env=os.environ) == "False"


def test_the_signature_and_the_manual_list_the_same_keywords():
    manual = (Path(__file__).parents[1] / "docs/settings.md").read_text()
    rows = manual.partition("## Keywords")[2].partition("\n#")[0].splitlines()
    documented = {
        name
        for row in rows[4:]
        for name in re.findall(r"`(\w+)`", row.partition(" | ")[0])
        if row.startswith("|")
    }
    assert set(inspect.signature(Protector).parameters) == documented
    with pytest.raises(TypeError, match="epsilom"):
        Protector(epsilom=1)
