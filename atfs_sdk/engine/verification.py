"""The result of verifying an output's faces. It imports no model, so every preset can use it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Verification[T]:
    """An `output`, with the report's fields. They are None if no face embedder ran."""

    output: T
    face_count: int | None = None
    similarity: float | None = None
    notes: tuple[str, ...] = ()
