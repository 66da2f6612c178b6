import pytest
import torch

from atfs_sdk import Protector
from atfs_sdk.gradient.scheduler import StepScheduler
from atfs_sdk.presets import STRONG
from tests.models import make_tiny_extractor
from tests.support import make_portrait


def collect_step_sizes(*losses):
    scheduler, step_sizes = StepScheduler(STRONG.schedule, 40, stops_early=True), []
    for step, step_size in enumerate(scheduler):
        scheduler.record(step, [torch.tensor(float(loss(step))) for loss in losses])
        step_sizes.append(step_size)
    return step_sizes


def converging_loss(step):
    return 0.3**step


def test_a_plateau_skips_to_the_small_steps():
    step_sizes = collect_step_sizes(converging_loss)
    assert len(step_sizes) < 20 and step_sizes == sorted(step_sizes, reverse=True)
    assert step_sizes[-1] == pytest.approx(STRONG.schedule.last)


@pytest.mark.parametrize("improving_loss", [lambda step: step, lambda step: -step])
def test_it_continues_while_any_loss_improves(improving_loss):
    assert len(collect_step_sizes(converging_loss, improving_loss)) == 40


@pytest.mark.parametrize(
    ("settings", "expected_steps"),
    [
        ({"preset": "strong"}, None),
        ({"preset": "strong", "steps": 40}, 40),
        ({"preset": "paper"}, 100),
    ],
)
def test_only_strong_stops_early_and_only_if_steps_is_not_given(recorder, settings, expected_steps):
    protector = Protector(extractors=[make_tiny_extractor()], hooks=[recorder], **settings)
    notes = protector.protect_file(make_portrait(32, 32)).report.notes
    step_count, steps = [
        detail for event_name, _, detail in recorder.events if event_name == "step"
    ][-1]
    assert step_count == steps and (
        step_count == expected_steps if expected_steps else step_count < 40
    )
    assert any(f"{step_count} steps of 40" in note for note in notes) == (expected_steps is None)
