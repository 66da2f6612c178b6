"""The `atfs export` command."""

import shutil
from typing import Any

import click

from atfs_sdk.cli import options
from atfs_sdk.extras import require_extra
from atfs_sdk.process import get_cache_directory
from atfs_sdk.settings import Settings, validate_backend


@click.command("export")
@options.make_keyword_option("extractors")
@click.option("--tensorrt", is_flag=True, help="Also build engines for this machine's GPU.")
@options.make_keyword_option("precision")
@options.make_keyword_option("device")
@click.option("--force", is_flag=True, help="Replace what is cached.")
def command(tensorrt: bool, force: bool, **keywords: Any) -> None:
    """Export each extractor's loss gradient to ONNX, in the directory that ATFS_CACHE names.

    It writes a plain graph, for a GPU, and one that is tuned for a CPU. --device picks one.
    """
    require_extra("tensorrt" if tensorrt else "onnx", "atfs export")
    from atfs_sdk.gradient.backends import load_backend
    from atfs_sdk.gradient.device import resolve_device
    from atfs_sdk.gradient.encoder import Encoder
    from atfs_sdk.gradient.export.cache import ensure_graph, get_graph_path, prepare_for_cpu

    if not tensorrt and keywords["precision"]:
        raise click.UsageError("Graphs are float32. --precision needs --tensorrt.")
    settings = Settings(**options.drop_none(**keywords))
    if tensorrt:
        validate_backend("tensorrt", on_gpu=settings.device != "cpu")
    for extractor, _ in settings.weighted_extractors:
        encoder, graph = Encoder(extractor), None
        if settings.device != "cpu":
            graph = ensure_graph(extractor, encoder, force=force)
            for engine in (
                (get_cache_directory() / "engines").glob(f"{graph.stem}-*") if force else ()
            ):
                shutil.rmtree(engine)
            click.echo(f"{extractor.name}: {graph}")
        # The two graphs are the same if the CPU kernels replace no layer.
        if (
            settings.device in (None, "cpu")
            and get_graph_path(extractor, prepare_for_cpu(encoder)) != graph
        ):
            click.echo(f"{extractor.name}: {ensure_graph(extractor, encoder, force=force)}")
        if tensorrt:
            load_backend(extractor, "tensorrt", settings.precision, resolve_device(settings.device))
