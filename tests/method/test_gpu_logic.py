"""What a GPU relies on, on torch's meta device: it has shapes but no values, so a read raises."""

from dataclasses import replace

import pytest
import torch

from atfs_sdk import ConfigurationError, Protector
from atfs_sdk.extractors import Diffusion
from atfs_sdk.geometry.working_image import ResolutionPolicy, WorkingImage
from atfs_sdk.gradient.backends.pytorch import TorchBackend
from atfs_sdk.gradient.encoder import Encoder
from atfs_sdk.gradient.losses import FeatureLoss
from atfs_sdk.gradient.objectives import EditorObjective
from atfs_sdk.gradient.pgd import Constraints, run_pgd
from atfs_sdk.gradient.transforms import TransformSampler
from atfs_sdk.presets import PRESETS
from tests import models
from tests.support import make_portrait


@pytest.mark.parametrize(("preset", "target"), [("paper", "stripes"), ("strong", None)])
def test_the_loop_stays_on_the_device_and_reads_from_it_only_at_the_end(tmp_path, preset, target):
    device, extractor = torch.device("meta"), Diffusion(models.save_autoencoder(tmp_path))
    backend = TorchBackend(Encoder(extractor), device, "bfloat16", exact=False)
    sampler = TransformSampler.from_working_image(
        WorkingImage(make_portrait(64, 48), ResolutionPolicy(64, 8, 1.5, True), masking=True),
        device,
    )
    objective = EditorObjective(
        FeatureLoss(extractor, backend, "repel", device, target), 1, sampler, [], {}
    )
    zero, completed_steps = torch.zeros_like(sampler.image), []
    constraints = Constraints(1, zero - 1, zero + 1, zero[:, :1])
    schedule = replace(PRESETS[preset].schedule, reframed=0)  # Sparse products need real values.
    with pytest.raises(NotImplementedError, match="Cannot copy out of meta tensor"):
        run_pgd(
            [objective],
            zero,
            constraints,
            schedule,
            4,
            on_step=lambda n, _: completed_steps.append(n),
        )
    assert completed_steps == [1, 2, 3]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine where CUDA cannot start")
def test_a_gpu_that_is_listed_but_cannot_run_leaves_the_default_on_the_cpu(monkeypatch, caplog):
    monkeypatch.setattr("atfs_sdk.gradient.device.has_gpu_driver", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    report = Protector().protect_file(make_portrait()).report
    assert (report.preset, report.device) == ("fast", "cpu") and "cannot run on" in caplog.text
    with pytest.raises(ConfigurationError, match="suits the driver"):
        Protector(device="cuda").protect(make_portrait())
