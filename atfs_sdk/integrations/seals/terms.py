"""What a seal records of how its file was made, and whether that is strong enough for a gate."""

from typing import NamedTuple, Self

from atfs_sdk.engine.method_ids import DEFAULT_GENERATOR_ID, compute_method_id
from atfs_sdk.report import Setup

NO_ATTACK_ID = "0" * 16
# The least that the automatic choice uses for a web-sized photo. Seals store nothing else of it.
MIN_AUTOMATIC_QUALITY = 80


class SealTerms(NamedTuple):
    """The settings that a file was made with. The defaults are what versions 1 and 2 stand for.

    Attributes:
        levels: Epsilon, in 8-bit levels.
        quality: The protector's `quality` keyword, or 0.
        encoded_quality: The quality that was requested for this size, or 0 if it was automatic.
        is_fake: `FakeProtector` made the file.
        steps: The configured number of PGD steps.
        generator_id, attack_id: As in `Setup`.
    """

    levels: int
    quality: int = 0
    encoded_quality: int = 0
    is_fake: bool = False
    steps: int = 0
    generator_id: str = DEFAULT_GENERATOR_ID
    attack_id: str = NO_ATTACK_ID

    @classmethod
    def from_setup(
        cls, setup: Setup, quality: int | None = None, encoded_quality: int | None = None
    ) -> Self:
        """A `setup` without identifiers, such as an older service's, matches only itself."""
        fallback_id = compute_method_id([setup.preset, setup.fingerprint])
        return cls(
            levels=setup.levels,
            quality=quality or 0,
            encoded_quality=encoded_quality or quality or 0,
            is_fake=setup.preset == "fake",
            steps=min(setup.steps, 0xFFFFFFFF),
            generator_id=setup.generator_id or fallback_id,
            attack_id=setup.attack_id or (fallback_id if setup.steps else NO_ATTACK_ID),
        )

    def is_at_least_as_strong(self, required: Self) -> bool:
        """Steps add to the generator's pass, but count only against the same attack."""
        return (
            self.levels >= required.levels
            and (required.is_fake or not self.is_fake)
            and self.generator_id == required.generator_id
            and required.attack_id in (NO_ATTACK_ID, self.attack_id)
            and self.steps >= required.steps
        )

    def meets_quality(self, size_quality: int | None, protector_quality: int | None) -> bool:
        """Whether a lossy file has the requested quality, or one that retains no less."""
        if size_quality:
            return self.encoded_quality == size_quality
        if protector_quality:
            is_requested = protector_quality in (self.quality, self.encoded_quality)
            return is_requested and self.encoded_quality >= protector_quality
        return self.encoded_quality == 0 or self.encoded_quality >= MIN_AUTOMATIC_QUALITY
