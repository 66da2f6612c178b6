import io
import itertools
import threading
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageOps

from atfs_sdk import BadImage, ConfigurationError, Protector, Size, batch, process
from atfs_sdk.testing import FakeProtector
from tests.support import decode_image, encode_image, is_flipped_once, make_portrait


def test_each_size_is_made_from_the_original_and_protected_last():
    photo, protector = make_portrait(400, 300), Protector(preset="fast")
    sizes = [
        100,
        (500, 60),
        Size(64, 64, crop=True, format="tiff"),
        1000,
        Size(900, 300, crop=True),
    ]
    results = protector.protect_sizes(encode_image(photo, "PNG"), sizes)
    outputs = [decode_image(result.data) for result in results]
    assert [item.size for item in outputs] == [
        (100, 75),
        (80, 60),
        (64, 64),
        (400, 300),
        (400, 133),
    ]
    assert [item.format for item in outputs] == ["PNG", "PNG", "TIFF", "PNG", "PNG"]
    for output in outputs[:4]:
        clean = ImageOps.fit(photo, output.size, Image.Resampling.LANCZOS)
        assert np.array_equal(output, protector.protect(clean))


def test_max_side_shrinks_first():
    small = make_portrait(400, 300).resize((100, 75), Image.Resampling.LANCZOS)
    output = Protector(preset="fast", max_side=100).protect(make_portrait(400, 300))
    assert np.array_equal(output, Protector(preset="fast").protect(small))


@pytest.mark.parametrize("sizes", [320, [0], ["320"], [(1, 2, 3)], [Size(9, 9, format="HEIC")]])
def test_invalid_sizes_are_refused(sizes, png):
    with pytest.raises(ConfigurationError):
        FakeProtector().protect_sizes(png, sizes)


def test_a_batch_keeps_its_order_and_continues_after_a_bad_file(png):
    large = encode_image(make_portrait(900, 900), "PNG")
    outcomes = list(FakeProtector().protect_many([large, b"junk", png, make_portrait()]))
    assert is_flipped_once(large, outcomes[0].result.data) and is_flipped_once(
        png, outcomes[2].result.data
    )
    assert isinstance(outcomes[1].error, BadImage) and outcomes[1].source == b"junk"
    assert [outcome.result is None for outcome in outcomes] == [False, True, False, False]


def test_a_batch_is_lazy_and_reads_each_file_before_requesting_the_next(png, monkeypatch):
    monkeypatch.setattr(process, "get_core_count", lambda: 2)
    requested = itertools.count()

    def files():
        for _ in requested:
            with io.BytesIO(png) as file:
                yield file

    outcomes = list(itertools.islice(FakeProtector().protect_many(files()), 5))
    assert all(outcome.result for outcome in outcomes) and next(requested) <= 7


class BarrierHook:
    """A hook that holds each photo until `size` are being worked on, or a moment has passed."""

    def __init__(self, size, seconds):
        self.barrier, self.seconds, self.met = threading.Barrier(size), seconds, False

    def should_protect(self, upload):
        with suppress(threading.BrokenBarrierError):
            self.barrier.wait(self.seconds)
            self.met = True


@pytest.mark.parametrize("as_image", [False, True])
def test_a_batch_uses_every_core(png, as_image, monkeypatch):
    monkeypatch.setattr(process, "get_core_count", lambda: 8)
    barrier = BarrierHook(8, 60)
    outcomes = FakeProtector(hooks=[barrier]).protect_many(
        [make_portrait() if as_image else png] * 8
    )
    assert all(outcome.result for outcome in outcomes) and barrier.met


def test_photos_that_do_not_fit_in_memory_together_run_sequentially(png, monkeypatch):
    monkeypatch.setattr(batch, "MEMORY_PER_CORE", 1)
    barrier = BarrierHook(2, 0.3)
    outcomes = FakeProtector(hooks=[barrier]).protect_many([png] * 3)
    assert all(outcome.result for outcome in outcomes) and not barrier.met


def test_an_animation_reports_progress_by_frame(png):
    events = []
    hook = SimpleNamespace(
        on_error=print, on_frame=lambda _upload, *progress: events.append(progress)
    )
    first, *rest = (make_portrait().rotate(angle) for angle in (0, 20, 40))
    protector = FakeProtector(hooks=[hook])
    protector.protect(png)
    protector.protect(encode_image(first, "GIF", save_all=True, append_images=rest))
    assert events == [(1, 3), (2, 3), (3, 3)]
