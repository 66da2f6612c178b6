"""The `atfs inspect` command."""

import json
import sys
from dataclasses import asdict
from typing import IO

import click

from atfs_sdk.integrations.gate.inspection import Inspection, inspect_file

_SEAL_DESCRIPTIONS = {
    "valid": "valid",
    "invalid": "INVALID: the file was changed, or another secret sealed it",
    "unchecked": "present, but not checked: pass --secret or set ATFS_SECRET",
    "absent": "none, so the record is not verified",
}


@click.command("inspect")
@click.argument("file", type=click.File("rb"))
@click.option("--secret", envvar="ATFS_SECRET", show_envvar=True, help="Verifies the seal.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object, or null.")
def command(file: IO[bytes], secret: str | None, as_json: bool) -> None:
    """Show how FILE says that it was protected, and whether a seal vouches for that.

    Exits with 1 if FILE has no record and no seal.
    """
    inspection = inspect_file(file, secret=secret)
    if as_json:
        click.echo(json.dumps(inspection and asdict(inspection)))
    else:
        click.echo(_format_inspection(inspection) if inspection else "No record and no seal.")
    if inspection is None:
        sys.exit(1)


def _format_inspection(inspection: Inspection) -> str:
    rows = {
        "Format": inspection.format,
        "SDK version": inspection.sdk_version,
        "Preset": inspection.preset,
        "Fingerprint": inspection.fingerprint,
        "Epsilon": inspection.levels and f"{inspection.levels}/255",
        "Seal": _SEAL_DESCRIPTIONS[inspection.seal],
    }
    return "\n".join(f"{label + ':':<13}{value or 'not recorded'}" for label, value in rows.items())
