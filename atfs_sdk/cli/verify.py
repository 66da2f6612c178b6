"""The `atfs verify` command."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from atfs_sdk.cli import options
from atfs_sdk.errors import AtfsError
from atfs_sdk.extractors import Extractor, FaceEmbedder
from atfs_sdk.extras import has_extra, require_extra
from atfs_sdk.files import replace_atomically
from atfs_sdk.settings import resolve_extractors

if TYPE_CHECKING:
    from atfs_sdk.evaluate import Verdict

_EXISTING_PATH = click.Path(exists=True, path_type=Path)
_JSON_VERSION = 1


@click.command("verify")
@click.argument("original", type=_EXISTING_PATH)
@click.argument("protected", type=_EXISTING_PATH)
@options.make_extractor_option(
    "A model to check before the installed ones, written as for `atfs protect`. Repeatable. "
    "The first face embedder or model with a decoder decides. "
    "Default: sface if it is installed, then sd.",
)
@click.option("--quick", is_flag=True, help="Leave out JPEG, halving and other installed models.")
@click.option("--json", "as_json", is_flag=True, help="One line of JSON for each photo.")
@click.option(
    "--sheet",
    type=click.Path(path_type=Path),
    help="A new PNG file, or a directory for directories.",
)
@options.make_keyword_option("device")
def command(
    original: Path,
    protected: Path,
    extractors: tuple[tuple[str | Extractor, float], ...] | None,
    quick: bool,
    as_json: bool,
    sheet: Path | None,
    device: str | None,
) -> None:
    """Check a protected file or directory against its original, on real models.

    Exits with 0 if every photo passes, 1 if any does not, and 2 on an error.
    """
    if not has_extra("identity"):
        require_extra("torch", "atfs verify")
    from atfs_sdk.evaluate.verdict import MEANING, verify, verify_directories

    if original.is_dir() != protected.is_dir():
        raise click.UsageError("Give two files or two directories.")
    if sheet is not None and sheet.exists():
        raise click.UsageError(f"{sheet} exists. Choose another name.")
    verify_options: dict[str, Any] = {
        "device": device,
        "models": _select_models(extractors or (), quick),
    }
    verify_options |= {"after": []} if quick else {}
    exit_codes = []
    meanings: dict[str, None] = {}
    try:
        if original.is_dir():
            results = verify_directories(original, protected, **verify_options)
        else:
            results = iter([(original, verify(original, protected, **verify_options))])
        for path, result in results:
            exit_codes.append(2 if isinstance(result, AtfsError) else int(not result.passed))
            meanings[MEANING if isinstance(result, AtfsError) else result.meaning] = None
            click.echo(_format_json(path, result) if as_json else _format_text(path, result))
            if sheet is not None and not isinstance(result, AtfsError):
                sheet_path = (
                    sheet / f"{path.relative_to(original)}.png" if original.is_dir() else sheet
                )
                with replace_atomically(sheet_path) as temporary_path:
                    result.sheet.save(temporary_path, "PNG")
    except (RuntimeError, MemoryError) as error:  # Uncaught, these would exit with 1.
        raise AtfsError(f"Verifying failed: {error!r}") from error
    if not exit_codes:
        raise click.UsageError(f"{original} holds no photo.")
    if not as_json:
        click.echo("\n".join(meanings))
    raise click.exceptions.Exit(max(exit_codes))


def _select_models(
    extractors: tuple[tuple[str | Extractor, float], ...], quick: bool
) -> list[Extractor]:
    from atfs_sdk.evaluate.verdict import list_installed_models

    if any(weight != 1 for _, weight in extractors):
        raise click.UsageError("A weight means nothing to verify. Leave out the @WEIGHT.")
    models = [model for model, _ in resolve_extractors(extractors)] if extractors else []
    if quick and any(map(_can_decide, models)):
        return models
    names = {model.name for model in models}
    installed = [model for model in list_installed_models() if model.name not in names]
    if quick:
        installed = [model for model in installed if model.name in ("sface", "sd")][:1]
    if not all(isinstance(model, FaceEmbedder) for model in models) or not models + installed:
        require_extra("torch", "atfs verify")
    return models + installed


def _can_decide(model: Extractor) -> bool:
    return model.has_round_trip or isinstance(model, FaceEmbedder)


def _format_json(path: Path, result: Verdict | AtfsError) -> str:
    line: dict[str, Any] = {"version": _JSON_VERSION, "original": str(path)}
    if isinstance(result, AtfsError):
        return json.dumps(line | {"passed": False, "error": str(result)})
    line |= {
        "passed": result.passed,
        "fragile": result.fragile,
        "looks": result.visibility._asdict(),
    }
    comparisons = [comparison.as_dict() for comparison in result.comparisons]
    line |= {"comparisons": comparisons, "features": result.features}
    line["identities"] = [comparison.as_dict() for comparison in result.identities]
    return json.dumps(line | {"meaning": result.meaning})


def _format_text(path: Path, result: Verdict | AtfsError) -> str:
    if isinstance(result, AtfsError):
        return f"{str(path)!r}: ERROR. {result}"
    rows = [("model", "after", "photo (MS-SSIM, dB)", "noise (MS-SSIM, dB)", "margin")]
    for row in result.comparisons:
        protected, noise = (
            f"{ms_ssim:.3f}  {psnr:5.1f}" for ms_ssim, psnr in (row.protected, row.noise)
        )
        rows.append((row.model, row.after, protected, noise, f"{row.margin:z.1f} dB"))
    for model, margin in result.features.items():
        rows.append((model, "direct", "features only", "", f"{margin:z.1f} dB"))
    face_rows = [("model", "after", "faces", "photo (cosine)", "noise (cosine)")]
    for face_row in result.identities:
        cosines = f"{face_row.similarity:z.2f}", f"{face_row.noise_similarity:z.2f}"
        face_rows.append((face_row.model, face_row.after, str(face_row.face_count), *cosines))
    lines = [*_format_table(face_rows), *_format_table(rows)]
    blotch, smooth = result.visibility
    lines.append(
        f"Visible change, in levels: {blotch:.2f} as blotches, {smooth:.2f} on smooth areas."
    )
    return "\n  ".join([f"{str(path)!r}: {_format_headline(result)}", *lines])


def _format_table(rows: list[tuple[str, str, str, str, str]]) -> list[str]:
    """Return aligned lines, or none if `rows` holds only the header."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows] if rows[1:] else []


def _format_headline(verdict: Verdict) -> str:
    """Summarize `verdict`. A round trip's pass includes the margin after a 12% downscale."""
    from atfs_sdk.evaluate import IdentityComparison
    from atfs_sdk.evaluate.verdict import MIN_RESIDUAL_MARGIN_DB

    deciding, downscaled = verdict.deciding, verdict.downscaled
    if isinstance(deciding, IdentityComparison):
        return (
            f"{'PASS' if deciding.passed else 'FAIL'} on {deciding.model}: the highest face "
            f"similarity is {deciding.similarity:z.2f}, "
            f"and max_similarity is {deciding.max_similarity:g}."
        )
    if downscaled is None:
        return f"FAIL on {deciding.model}."
    if verdict.fragile:
        return (
            f"FRAGILE on {deciding.model}. It passes at exactly this size, but nothing is left at "
            f"{downscaled.after}."
        )
    rows = [row for row in verdict.comparisons if row.model == deciding.model]
    ineffective = ", ".join(row.after for row in rows if row.margin < MIN_RESIDUAL_MARGIN_DB)
    summary = (
        f"PASS on {deciding.model} by {deciding.margin:.1f} dB, "
        f"with {downscaled.margin:.1f} dB left at"
    )
    return f"{summary} {downscaled.after}." + (
        f" Nothing is left after {ineffective}." if ineffective else ""
    )
