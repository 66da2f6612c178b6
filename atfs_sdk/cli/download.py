"""The `atfs download` command."""

from typing import Any

import click

from atfs_sdk.cli import options
from atfs_sdk.extractors import FaceEmbedder
from atfs_sdk.extras import require_extra
from atfs_sdk.settings import Settings


@click.command("download")
@options.make_keyword_option("extractors")
def command(extractors: Any) -> None:
    """Fetch the extractors' weights ahead of time, and check that they load.

    The `fast` preset needs none of them. For the `identity` preset, give `-e sface`.
    """
    for extractor, _ in Settings(extractors=extractors).weighted_extractors:
        require_extra(
            "identity" if isinstance(extractor, FaceEmbedder) else "torch", "atfs download"
        )
        extractor.load()
        click.echo(f"{extractor.name}: ready")
