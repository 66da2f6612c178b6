"""The `atfs doctor` command."""

from collections.abc import Iterator
from importlib import metadata

import click

from atfs_sdk import process
from atfs_sdk.base import BaseProtector
from atfs_sdk.cli import options
from atfs_sdk.engine.plan import is_identity_ready, make_plan
from atfs_sdk.errors import AtfsError, ConfigurationError
from atfs_sdk.extras import SWAP_TO_GPU_RUNTIME, has_extra, import_onnxruntime
from atfs_sdk.gradient.device import resolve_device, select_device
from atfs_sdk.protector import Protector


@click.command("doctor")
@click.option("--load", is_flag=True, help="Also load the models, which may download and export.")
@options.add_protector_options
def command(load: bool, protector: BaseProtector) -> None:
    """Show what will run here with these options, and why. Exits with 1 if it would not run."""
    try:
        for topic, finding in _list_findings(protector, load):
            click.echo(f"{topic:<13}{finding}")
    except AtfsError as error:
        click.echo(f"{'problem':<13}{error}")
        raise click.exceptions.Exit(1) from error


def _get_version(package: str) -> str | None:
    return next(
        (distribution.version for distribution in metadata.distributions(name=package)), None
    )


def _list_findings(protector: BaseProtector, load: bool) -> Iterator[tuple[str, str]]:
    yield "version", f"atfs-sdk {_get_version('atfs-sdk')}"
    if isinstance(protector, Protector):
        settings = protector.settings
        device, reason, _ = select_device(settings.device)
        yield "device", f"{device}, {reason}"
        yield "threads", str(process.get_thread_count())
        yield from _describe_libraries(device)
        plan = make_plan(settings, on_gpu=device != "cpu")
        reason = "what auto means " + ("on a GPU" if device != "cpu" else "on a CPU")
        if not has_extra("torch") and not plan.steps:
            reason = "what auto means without the `torch` extra"
        reason = reason if settings.preset == "auto" else "as requested"
        yield "preset", f"{plan.preset.name} with {plan.steps} steps, {reason}"
        yield "identity", _describe_identity()
        if plan.steps and not load:
            yield "back end", "chosen as the extractors load: add --load to see it"
            return
    setup = protector.warm_up()
    if not isinstance(protector, Protector):
        yield "preset", f"{setup.preset} with {setup.steps} steps, on the service's {setup.device}"
    yield (
        "extractors",
        ", ".join(setup.extractors) + ("" if setup.steps else " (no download needed)"),
    )
    yield "back end", f"{setup.backend} in {setup.precision}"
    yield "fingerprint", setup.fingerprint


def _describe_identity() -> str:
    """Whether the identity preset is ready, and otherwise the commands that make it so."""
    if is_identity_ready():
        return "installed, with sface's weights. Without a GPU, auto chooses it."
    install = "" if has_extra("identity") else 'pip install "atfs-sdk[identity]" && '
    return f"not ready, so auto does not protect faces. Run: {install}atfs download -e sface"


def _describe_libraries(device: str) -> Iterator[tuple[str, str]]:
    runtime = import_onnxruntime()
    description = f"{runtime.__version__} with {', '.join(runtime.get_available_providers())}"
    if _get_version("onnxruntime") and _get_version("onnxruntime-gpu"):
        description += (
            f". Both builds are installed, and overwrite each other: {SWAP_TO_GPU_RUNTIME}"
        )
    yield "onnxruntime", description
    if not has_extra("torch"):
        yield "torch", "not installed. The `torch` extra adds strong, paper, train and verify."
        return
    from atfs_sdk.gradient.backends.selection import has_bfloat16

    yield "torch", str(_get_version("torch"))
    in_hardware = has_bfloat16(resolve_device(device))
    yield (
        "bfloat16",
        "in hardware, and used where it is stable" if in_hardware else "not in hardware",
    )
    yield "tensorrt", _get_version("tensorrt-cu13-libs") or "not installed (the `tensorrt` extra)"
    yield "cache", _describe_cache()


def _describe_cache() -> str:
    try:
        directory = process.get_cache_directory()
    except ConfigurationError as error:
        return f"unavailable, so no graph can be exported. {error}"
    graphs = sorted(path.name for path in directory.glob("graphs-*/[!.]*.onnx"))
    return f"{directory} holds {', '.join(graphs) or 'no graph (`atfs export`)'}"
