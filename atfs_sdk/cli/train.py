"""The `atfs train` command."""

from __future__ import annotations

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from tqdm import tqdm

from atfs_sdk.cli import options
from atfs_sdk.extras import require_extra
from atfs_sdk.one_pass.metadata import NetworkMetadata
from atfs_sdk.settings import Settings

if TYPE_CHECKING:
    from atfs_sdk.training import Trainer

_CHECKPOINT_INTERVAL_SECONDS = 60


@click.command("train")
@click.argument("photos", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("-o", "--output", required=True, type=click.Path(dir_okay=False, path_type=Path))
@options.make_keyword_option("extractors")
@options.make_keyword_option("epsilon")
@options.make_keyword_option("target")
@options.make_keyword_option("survive_jpeg")
@options.make_keyword_option("precision")
@options.make_keyword_option("device")
@click.option("--network", help="Start from these weights, not from scratch.")
@click.option("--steps", type=int, help="The total number of updates. Default: 2000.")
@click.option(
    "--set", "assignments", type=(str, float), multiple=True, help="Any other field of the recipe."
)
def command(
    photos: Path,
    output: Path,
    steps: int | None,
    assignments: list[tuple[str, float]],
    **keywords: Any,
) -> None:
    """Train a network for `Protector(network=OUTPUT)` on a directory of photos.

    It saves OUTPUT.checkpoint every minute. Run the same command again to resume.
    """
    require_extra("torch", "atfs train")
    checkpoint = output.with_name(f"{output.name}.checkpoint")
    if output.exists() and not checkpoint.exists():
        raise click.UsageError(f"{output} exists. Choose another name.")
    overrides = {name: int(value) if value.is_integer() else value for name, value in assignments}
    trainer = _create_trainer(
        photos,
        checkpoint,
        options.drop_none(**keywords),
        overrides | options.drop_none(steps=steps),
    )
    recipe = trainer.recipe
    if checkpoint.exists():
        trainer.load_checkpoint(checkpoint)
    last_save_time = time.monotonic()
    with tqdm(
        total=recipe.steps, initial=trainer.completed_steps, unit="step", smoothing=0.02
    ) as progress_bar:
        while trainer.completed_steps < recipe.steps:
            distances = trainer.run_step()
            progress_bar.update()
            if time.monotonic() - last_save_time > _CHECKPOINT_INTERVAL_SECONDS:
                trainer.save_checkpoint(checkpoint)
                progress_bar.set_postfix({name: float(value) for name, value in distances.items()})
                last_save_time = time.monotonic()
    trainer.save_checkpoint(checkpoint)
    trainer.save_weights(output)
    click.echo(f"Wrote {output} after {trainer.completed_steps} steps.")


def _create_trainer(
    photo_directory: Path, checkpoint: Path, keywords: dict[str, Any], overrides: dict[str, Any]
) -> Trainer:
    """A resumed run keeps the target and the recipe that its checkpoint stores."""
    from atfs_sdk.training import PhotoDataset, Trainer
    from atfs_sdk.training.checkpoint import read_run_config
    from atfs_sdk.training.trainer import get_strategy_class

    stored = read_run_config(checkpoint) if checkpoint.exists() else {}
    network = keywords.get("network")
    keywords.setdefault(
        "target", stored.get("target", network and NetworkMetadata.read(network).target)
    )
    settings = Settings(**keywords)
    recipe_class = get_strategy_class(settings).recipe_class
    field_names = recipe_class.__dataclass_fields__
    if unknown := overrides.keys() - field_names.keys():
        raise click.UsageError(
            f"The recipe has no field {', '.join(sorted(unknown))}. "
            f"{'With' if settings.target else 'Without'} --target, it has {', '.join(field_names)}."
        )
    stored_fields = {name: value for name, value in stored.items() if name in field_names}
    recipe = recipe_class(**stored_fields | overrides)
    return Trainer(settings, recipe, PhotoDataset(photo_directory))
