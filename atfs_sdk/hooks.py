"""Calling the user's hooks. Only `should_protect` can change what happens to a photo."""

import difflib
import inspect
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from atfs_sdk.errors import AtfsError, ConfigurationError, ProtectionFailed, Skipped

logger = logging.getLogger("atfs_sdk")

EVENTS = (
    "should_protect",
    "on_step",
    "on_frame",
    "on_protected",
    "on_skipped",
    "on_error",
    "around_stage",
)
REQUEST_ID_HEADER = "X-Request-ID"

_REQUEST_ID = re.compile(r"[\w.:+/=@-]{1,128}", re.ASCII)
_MIN_TYPO_SIMILARITY = 0.8

_active_call: ContextVar["tuple[Hooks, Upload] | None"] = ContextVar("atfs_call", default=None)


def parse_request_id(value: object) -> str | None:
    """Return `value` if it is safe to log and to echo in a header, and otherwise None."""
    return value if isinstance(value, str) and _REQUEST_ID.fullmatch(value) else None


@dataclass(frozen=True)
class Upload:
    """The origin of a photo. It is the first argument of every hook method.

    Attributes:
        name: The file name or object key, if there is one. Uploaders choose it: do not trust it.
        source: "direct", or the adapter that took the upload.
        context: What that adapter knows, such as the request or the bucket.
    """

    name: str | None = None
    source: str = "direct"
    context: Mapping[str, Any] = field(default_factory=dict)

    @property
    def request_id(self) -> str | None:
        """`context["request_id"]`, or else the X-Request-ID header of the context's request."""
        value = self.context.get("request_id")
        if value is None and (headers := getattr(self.context.get("request"), "headers", None)):
            value = headers.get(REQUEST_ID_HEADER)
        if value is None and (scope := self.context.get("scope")):
            value = dict(scope["headers"]).get(b"x-request-id", b"").decode("latin-1")
        return parse_request_id(value)

    @classmethod
    def from_source(cls, photo: object) -> "Upload":
        """Return the upload of a direct call, with the path or file name of `photo`, if any."""
        if not isinstance(photo, str | os.PathLike):
            photo = getattr(photo, "filename", None) or getattr(photo, "name", None)
        return cls(os.fspath(photo) if isinstance(photo, str | os.PathLike) else None)


@dataclass(frozen=True)
class Skip:
    """Return this from `should_protect` to leave a photo unprotected."""

    reason: str


class Hooks:
    """A set of hook objects, each with any of the methods in `EVENTS`."""

    def __init__(self, hooks: Iterable[object] = ()) -> None:
        if not isinstance(hooks, Iterable):
            raise ConfigurationError("hooks must be a list of objects.")
        self._hooks = tuple(hooks)
        for hook in self._hooks:
            _validate_hook(hook)

    def with_hook(self, hook: object) -> "Hooks":
        """Return a copy with `hook` appended."""
        return Hooks([*self._hooks, hook])

    def has_instance(self, cls: type) -> bool:
        """Return whether any hook is an instance of `cls`."""
        return any(isinstance(hook, cls) for hook in self._hooks)

    def approve(self, upload: Upload) -> None:
        """Raise `Skipped` if a hook skips the photo. Any other value but None or True raises."""
        for method in self._get_methods("should_protect"):
            try:
                decision = method(upload)
            except Exception as error:
                is_propagated = isinstance(error, AtfsError) and not isinstance(error, Skipped)
                if is_propagated:
                    raise
                raise ProtectionFailed(f"A should_protect hook raised {error!r}.") from error
            if isinstance(decision, Skip):
                raise Skipped(decision.reason)
            if decision is not None and decision is not True:
                raise ConfigurationError(
                    f"should_protect returned {decision!r}. Return None to protect the photo, "
                    "or Skip(reason) to skip it."
                )

    def notify(self, event: str, upload: Upload, *details: object) -> None:
        """Call each hook's `event` method. Their errors are logged and change no outcome."""
        for method in self._get_methods(event):
            try:
                if inspect.iscoroutine(result := method(upload, *details)):
                    result.close()
                    raise TypeError(f"{event} returned a coroutine, and hooks are not awaited.")
            except Exception:
                logger.exception("The hook %r failed.", method)

    @contextmanager
    def trace_call(self, upload: Upload) -> Iterator[None]:
        """Run the "protect" stage. Each `trace_stage` inside it reports to these hooks."""
        token = _active_call.set((self, upload))
        try:
            with trace_stage("protect"):
                yield
        finally:
            _active_call.reset(token)

    @contextmanager
    def enter_stage(self, upload: Upload, stage: str) -> Iterator[None]:
        """Enter each `around_stage` hook. A hook can neither fail the stage nor hide its error."""
        with ExitStack() as stack:
            for method in self._get_methods("around_stage"):
                stack.enter_context(_isolate_hook(method, upload, stage))
            yield

    def _get_methods(self, event: str) -> list[Any]:
        return [getattr(hook, event) for hook in self._hooks if hasattr(hook, event)]


@contextmanager
def trace_stage(stage: str) -> Iterator[None]:
    """Mark a block, or a decorated function, as a stage of the protector's current call."""
    if (call := _active_call.get()) is None:
        yield
        return
    hooks, upload = call
    with hooks.enter_stage(upload, stage):
        yield


@contextmanager
def _isolate_hook(method: Any, upload: Upload, stage: str) -> Iterator[None]:
    is_entered, stage_error = False, None
    try:
        with method(upload, stage):
            is_entered = True
            try:
                yield
            except BaseException as error:
                stage_error = error
                raise
    except Exception as error:
        if error is not stage_error:
            logger.exception("The hook %r failed.", method)
    if stage_error is not None:
        raise stage_error
    if not is_entered:
        yield


def _validate_hook(hook: object) -> None:
    """Reject a method that would never run: a misspelled one, or a coroutine function."""
    class_name = type(hook).__name__
    for name in dir(hook):
        if name in EVENTS or not inspect.isroutine(inspect.getattr_static(hook, name, None)):
            continue
        candidates = [event for event in EVENTS if event[0] == name[0].lower()]
        matches = difflib.get_close_matches(name.lower(), candidates, 1, _MIN_TYPO_SIMILARITY)
        if matches or name.startswith("on_"):
            hint = f"Did you mean {matches[0]}?" if matches else f"The events are {EVENTS}."
            raise ConfigurationError(
                f"{class_name}.{name} is no hook event. {hint} "
                "Start a helper method's name with an underscore."
            )
    methods = {event: getattr(hook, event) for event in EVENTS if hasattr(hook, event)}
    if isinstance(hook, type) or not methods:
        raise ConfigurationError(f"{hook!r} is no hook: give an object with any of {EVENTS}.")
    for event, method in methods.items():
        function = inspect.unwrap(method) if inspect.isroutine(method) else method
        if (
            not callable(method)
            or inspect.iscoroutinefunction(method)
            or inspect.isasyncgenfunction(function)
            or inspect.isgeneratorfunction(method)
        ):
            raise ConfigurationError(
                f"{class_name}.{event} must be an ordinary function. Hooks run in the thread that "
                "protects the photo, and are not awaited. To schedule a coroutine from one, call "
                "asyncio.run_coroutine_threadsafe."
            )
