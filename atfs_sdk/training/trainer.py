"""The training loop for every architecture, with its checkpoints and its output file."""

import math
import random
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from safetensors.torch import save
from torch import Tensor

from atfs_sdk.errors import ConfigurationError, ProtectionFailed
from atfs_sdk.extractors import FaceEmbedder
from atfs_sdk.files import write_atomically
from atfs_sdk.gradient.device import resolve_device
from atfs_sdk.gradient.networks import NETWORK_CLASSES, load_network
from atfs_sdk.one_pass.metadata import NetworkMetadata
from atfs_sdk.settings import Settings
from atfs_sdk.training.checkpoint import open_checkpoint, write_checkpoint
from atfs_sdk.training.config import BaseRecipe
from atfs_sdk.training.grain import GrainStrategy
from atfs_sdk.training.optimizer import NetworkOptimizer
from atfs_sdk.training.pattern import PatternStrategy
from atfs_sdk.training.strategy import Strategy, TrainingContext


def get_strategy_class(settings: Settings) -> type[Strategy[Any]]:
    """Return the strategy for `settings`. Only a pattern network can learn a `target`."""
    return GrainStrategy if settings.target is None else PatternStrategy


class Trainer:
    """Trains a network for the `extractors`, `target`, `epsilon` and `survive_jpeg` of `settings`.

    It starts from `settings.network`, if that is set. A step's random inputs depend only on the
    seed and the step's index, so a resumed run equals an uninterrupted one.
    """

    def __init__(
        self, settings: Settings, recipe: BaseRecipe, photos: Sequence[Image.Image]
    ) -> None:
        strategy_class = get_strategy_class(settings)
        if not isinstance(settings.target, str | None):
            raise ConfigurationError("Training needs a named target, not an image.")
        if not isinstance(recipe, strategy_class.recipe_class):
            raise ConfigurationError(
                f"target={settings.target!r} needs a {strategy_class.recipe_class.__name__}, "
                f"not a {type(recipe).__name__}."
            )
        if not photos:
            raise ConfigurationError("Training needs at least one photo.")
        self.recipe, self.completed_steps = recipe, 0
        device = resolve_device(settings.device)
        self._extractor_weights = [weight for _, weight in settings.weighted_extractors]
        extractors = [extractor for extractor, _ in settings.weighted_extractors]
        if any(extractor.framing == "own-size" for extractor in extractors):
            raise ConfigurationError('A network works at one size, so not with framing="own-size".')
        if any(isinstance(extractor, FaceEmbedder) for extractor in extractors):
            raise ConfigurationError('Training crops are not aligned faces. Use preset="identity".')
        sides = [extractor.side for extractor in extractors if not extractor.fixed_size] or [512]
        fixed_sides = [extractor.side for extractor in extractors if extractor.fixed_size]
        multiple = recipe.crop_multiple
        self.metadata = NetworkMetadata(
            architecture=strategy_class.architectures[0],
            extractors=tuple(extractor.name for extractor in extractors),
            origins=tuple(extractor.get_origin() for extractor in extractors),
            sides=(min(sides), max(sides)),
            target=settings.target,
            levels=settings.levels,
            survive_jpeg=settings.survive_jpeg,
            steps=recipe.steps,
        )
        context = TrainingContext(
            settings=settings,
            metadata=self.metadata,
            photos=photos,
            crop_side=math.ceil(max([recipe.crop, *fixed_sides]) / multiple) * multiple,
            device=device,
        )
        network = self._create_network(settings.network, strategy_class.architectures)
        self.network = network.to(device).requires_grad_()
        self._strategy = strategy_class(context, recipe, self.network)
        self._optimizer = NetworkOptimizer(self.network)
        self._is_finite = torch.ones((), dtype=torch.bool, device=device)

    def run_step(self) -> dict[str, Tensor]:
        """Update the network once. Returns the squared feature distance of each extractor used.

        It never synchronizes with a GPU, so a non-finite loss there is reported at the next save.
        """
        recipe, index = self.recipe, self.completed_steps
        loss, distances = self._strategy.compute_loss(random.Random(f"{recipe.seed} {index}"))
        self._is_finite &= loss.isfinite()
        if loss.is_cpu:
            self._require_finite_loss()
        loss.backward()
        self._optimizer.step(recipe.rate * min(1, 2 * (1 - index / recipe.steps)))
        self.completed_steps += 1
        return distances

    def save_weights(self, path: Path) -> None:
        """Write the file that `Protector(network=path)` loads."""
        self._require_finite_loss()
        state, dtype = self.network.state_dict(), self._strategy.weights_dtype
        weights = {name: tensor.to("cpu", dtype) for name, tensor in state.items()}
        header = replace(self.metadata, steps=self.completed_steps).to_header()
        write_atomically(path, save(weights, header))

    def save_checkpoint(self, path: Path) -> None:
        self._require_finite_loss()
        state = {  # These keys are part of the checkpoint format.
            "identity": self._get_run_config(),
            "network": self.network.state_dict(),
            "optimiser": self._optimizer.state_dict(),
            "progress": (self.completed_steps, float(self._strategy.penalty_weight)),
        }
        write_checkpoint(path, state)

    def load_checkpoint(self, path: Path) -> None:
        """Resume from a checkpoint of the same run. Only `steps` may differ."""
        with open_checkpoint(path) as state:
            config, stored = self._get_run_config(), state["identity"]
            if differing := [key for key, value in stored.items() if config.get(key) != value]:
                raise ValueError(f"it was made with another {', '.join(differing)}")
            self.network.load_state_dict(state["network"])
            self._optimizer.load_state_dict(state["optimiser"])
            self.completed_steps, penalty_weight = state["progress"]
            self._strategy.penalty_weight.fill_(penalty_weight)

    def _create_network(
        self, initial_path: str | Path | None, architectures: tuple[str, ...]
    ) -> torch.nn.Module:
        if initial_path:
            metadata = NetworkMetadata.read(initial_path)
            if metadata.architecture not in architectures:
                raise ConfigurationError(
                    f"{initial_path} is a {metadata.architecture} network, but "
                    f"target={self.metadata.target!r} needs a {architectures[0]} network."
                )
            return load_network(initial_path, metadata)
        with torch.random.fork_rng([]):
            torch.manual_seed(self.recipe.seed)
            return NETWORK_CLASSES[self.metadata.architecture]()

    def _get_run_config(self) -> dict[str, object]:
        config = asdict(self.metadata) | asdict(self.recipe) | {"weights": self._extractor_weights}
        return {key: value for key, value in config.items() if key != "steps"}

    def _require_finite_loss(self) -> None:
        if not self._is_finite:
            raise ProtectionFailed(
                'An extractor\'s gradient is zero or not finite. Resume with precision="float32".'
            )
