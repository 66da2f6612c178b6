"""Hook validation, stage tracing and the awaitable calls."""

import asyncio
import threading
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from atfs_sdk import BadImage, ConfigurationError, Upload
from atfs_sdk.testing import FakeProtector
from tests.support import decode_image, is_flipped_once, make_portrait


def do_nothing(*_):
    pass


async def do_nothing_async(*_):
    pass


def make_hook(**methods):
    return type("Hook", (), {"on_error": do_nothing, **methods})()


@pytest.mark.parametrize(
    "name", ["should_protekt", "shouldProtect", "on_protect", "onSkipped", "on_success"]
)
def test_a_misspelt_method_is_refused_beside_a_valid_one(name):
    for hook in (make_hook(**{name: do_nothing}), SimpleNamespace(**{name: do_nothing})):
        with pytest.raises(ConfigurationError, match=f"{name} is no hook event"):
            FakeProtector(hooks=[hook])


@pytest.mark.parametrize("event", ["should_protect", "on_protected"])
def test_an_async_method_is_refused(event):
    with pytest.raises(ConfigurationError, match="not awaited"):
        FakeProtector(hooks=[make_hook(**{event: do_nothing_async})])


def test_a_returned_coroutine_is_logged(png, caplog):
    FakeProtector(hooks=[make_hook(on_protected=lambda *_: do_nothing_async())]).protect(png)
    assert "not awaited" in caplog.text


def test_helper_methods_attributes_and_mocks_are_accepted(png):
    helpers = dict.fromkeys(["protected", "should_log", "_on_protected", "error"], do_nothing)
    mock = Mock(spec=["on_protected"])
    FakeProtector(hooks=[make_hook(**helpers, on_call=True), mock]).protect(png)
    mock.on_protected.assert_called_once()


def test_a_stage_hook_can_neither_fail_a_call_nor_hide_its_error(png, caplog):
    @contextmanager
    def fail_on_exit(*_):
        yield
        raise RuntimeError("exit")

    for method in (do_nothing, fail_on_exit, lambda *_: suppress(Exception)):
        protector = FakeProtector(hooks=[make_hook(around_stage=method)])
        assert is_flipped_once(png, protector.protect(png))
        with pytest.raises(BadImage):
            protector.protect(png[:300])
    assert "RuntimeError: exit" in caplog.text


def test_awaitable_calls_leave_the_event_loop_free(png):
    loop_ran, array = threading.Event(), np.asarray(make_portrait())
    protector = FakeProtector(hooks=[make_hook(should_protect=lambda *_: loop_ran.wait(30))])

    async def protect_all():
        asyncio.get_running_loop().call_later(0.05, loop_ran.set)
        return await asyncio.gather(
            protector.protect_async(array),
            protector.protect_file_async(png, upload=Upload("a.png")),
            protector.protect_sizes_async(png, [32]),
            protector.protect_async(b"text"),
            return_exceptions=True,
        )

    pixels, result, (small,), error = asyncio.run(protect_all())
    assert np.array_equal(pixels, array ^ 4) and is_flipped_once(png, result.data)
    assert decode_image(small.data).size == (32, 24) and isinstance(error, BadImage)
