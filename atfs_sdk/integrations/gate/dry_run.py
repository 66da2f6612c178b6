"""A gate for dry runs: it makes every decision of a real one, and perturbs nothing."""

import copy
import math
from collections.abc import Sequence
from dataclasses import asdict

from atfs_sdk.base import BaseProtector, PhotoSource, get_file_fields
from atfs_sdk.errors import Skipped
from atfs_sdk.hooks import Hooks, Skip, Upload
from atfs_sdk.integrations.gate import Gate
from atfs_sdk.photos.sizes import FULL_SIZE, Size
from atfs_sdk.report import Report, Result, Setup


def create_dry_run_gate(gate: Gate) -> Gate:
    """Copy `gate`. The copy's outputs are unprotected: use their formats, never their data."""
    dry_run_gate = copy.copy(gate)
    dry_run_gate.protector = _DryRunProtector(gate.protector)
    return dry_run_gate


class _ApprovalHook:
    """Forwards `should_protect` alone, so that no observer counts a dry run."""

    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks

    def should_protect(self, upload: Upload) -> Skip | None:
        try:
            self._hooks.approve(upload)
        except Skipped as skip:
            return Skip(skip.reason)
        return None


class _DryRunProtector(BaseProtector):
    """Decodes, resizes and encodes as `protector` does, which determines each output's format."""

    def __init__(self, protector: BaseProtector) -> None:
        hooks = [_ApprovalHook(protector.hooks)]
        super().__init__(limits=protector.limits, output=protector.output, hooks=hooks)
        self._protector = protector

    @property
    def levels(self) -> int:
        return self._protector.levels

    def warm_up(self) -> Setup:
        return self._protector.warm_up()

    def _protect_files(
        self, source: PhotoSource, sizes: Sequence[Size | None], upload: Upload
    ) -> list[Result]:
        setup = asdict(self.warm_up())
        return [
            Result(
                **get_file_fields(file.data, file.format),
                report=Report(
                    **setup, seconds=0, largest_change=0, psnr=math.inf, notes=file.notes
                ),
            )
            for file in self.clean_sizes(
                source, [size or FULL_SIZE for size in sizes], upload=upload
            )
        ]
