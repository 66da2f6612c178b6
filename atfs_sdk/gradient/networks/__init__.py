"""The torch definition of each network. The graphs that `fast` runs are exported from these."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn

from atfs_sdk.gradient.backends.selection import limit_threads
from atfs_sdk.gradient.device import resolve_device
from atfs_sdk.gradient.networks.grain import GrainNetwork
from atfs_sdk.gradient.networks.masked_grain import MaskedGrainNetwork
from atfs_sdk.gradient.networks.pattern import PatternNetwork
from atfs_sdk.one_pass.metadata import NetworkMetadata, create_corrupt_network_error

NETWORK_CLASSES: dict[str, type[nn.Module]] = {
    "masked-grain": MaskedGrainNetwork,
    "grain": GrainNetwork,
    "pattern": PatternNetwork,
}


def load_network(path: str | Path, metadata: NetworkMetadata) -> nn.Module:
    with torch.random.fork_rng([]):
        network = NETWORK_CLASSES[metadata.architecture]()
    try:
        network.load_state_dict(load_file(path))
    except Exception as error:
        raise create_corrupt_network_error(path, error) from error
    return network.requires_grad_(False)


class TorchRunner:
    """Runs a network on a GPU, or with `backend="torch"`."""

    name, precision = "torch", "float32"

    def __init__(self, path: Path, metadata: NetworkMetadata, device: str) -> None:
        limit_threads()
        self._device = resolve_device(device)
        self._network = load_network(path, metadata).to(self._device)

    @torch.no_grad()
    def run(self, graph: str, **inputs: np.ndarray) -> np.ndarray:
        tensors = {name: torch.tensor(array, device=self._device) for name, array in inputs.items()}
        output: torch.Tensor = getattr(self._network, graph)(**tensors)
        return output.cpu().numpy()
