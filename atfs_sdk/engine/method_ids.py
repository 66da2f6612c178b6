"""Identifiers of the settings that shape a perturbation. A seal records and compares them.

Unlike a fingerprint, they depend on neither epsilon, the step count nor the release. Seals store
them, so the same settings must always give the same identifiers.
"""

import hashlib
import json
from typing import Any

from PIL import Image

from atfs_sdk.settings import Settings


def compute_method_id(fields: Any) -> str:
    """Return 16 hexadecimal digits that identify `fields`, which must be serializable as JSON."""
    return hashlib.sha256(json.dumps(fields, sort_keys=True, default=int).encode()).hexdigest()[:16]


def identify_target(target: str | Image.Image | None) -> str | None:
    """Return a pattern's name, or an image's size and hash."""
    if isinstance(target, Image.Image):
        return f"{target.size} {hashlib.sha256(target.tobytes()).hexdigest()}"
    return target


def compute_generator_id(settings: Settings, network_digest: str | None) -> str:
    """Identify the generator's pass. The shipped weights count as one network in every release."""
    target = identify_target(settings.target)
    network = "shipped" if network_digest and settings.network is None else network_digest
    return compute_method_id([network, target, settings.masking, settings.survive_jpeg])


DEFAULT_GENERATOR_ID = compute_method_id(["shipped", None, True, None])
