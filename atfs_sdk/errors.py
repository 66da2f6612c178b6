"""The SDK's exceptions. A call that raises one returns no photo."""


class AtfsError(Exception):
    """The base of all the SDK's errors."""


class BadImage(AtfsError):
    """The input cannot be protected. Retrying will not help."""


class ImageTooLarge(BadImage):
    """The input exceeds `max_pixels`, `max_bytes`, `max_frames`, or a limit on time or memory."""


class NotAPhoto(BadImage):
    """The file is not in any image format."""


class ConfigurationError(AtfsError):
    """A setting is invalid, or a dependency that it needs is not installed."""


class ProtectionFailed(AtfsError):
    """The photo is valid, but protecting it failed. A retry may succeed."""


class Overloaded(ProtectionFailed):
    """The queue is full, or the wait for a slot timed out."""


class Skipped(AtfsError):
    """A `should_protect` hook returned `Skip`."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason
