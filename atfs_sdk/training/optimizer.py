"""The networks' optimizer. Gradients are costly and the network is small, which favors Muon."""

from typing import Any

import torch
from torch import nn


class NetworkOptimizer:
    """Muon for the inner convolutions, and Adam for the rest."""

    def __init__(self, network: nn.Module) -> None:
        parameters = dict(network.named_parameters())
        tiles = [
            parameters.pop(name)
            for name in list(parameters)
            if name.endswith(("tile", "embedding"))
        ]
        inner_names = [
            name
            for name, parameter in parameters.items()
            if parameter.dim() == 4 and "head." not in name
        ]
        self._kernels = [parameters.pop(name) for name in inner_names]
        # Muon takes only matrices. These share the kernels' memory.
        self._matrices = [kernel.detach().view(len(kernel), -1) for kernel in self._kernels]
        self._network = network
        groups = [{"params": list(parameters.values()), "lr": 0.002}, {"params": tiles, "lr": 0.03}]
        self._optimizers = [
            torch.optim.Adam(groups, betas=(0.85, 0.97)),
            torch.optim.Muon(self._matrices, lr=0.02, momentum=0.9, weight_decay=0.02),
        ]
        self._base_rates = [group["lr"] for group in self._get_parameter_groups()]

    def _get_parameter_groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self._optimizers for group in optimizer.param_groups]

    def step(self, rate: float) -> None:
        """Apply and clear the gradients, at `rate` times each full learning rate."""
        nn.utils.clip_grad_norm_(self._network.parameters(), 1.0)
        for matrix, kernel in zip(self._matrices, self._kernels, strict=True):
            matrix.grad = None if kernel.grad is None else kernel.grad.reshape(matrix.shape)
        for group, base_rate in zip(self._get_parameter_groups(), self._base_rates, strict=True):
            group["lr"] = base_rate * rate
        for optimizer in self._optimizers:
            optimizer.step()
        self._network.zero_grad()

    def state_dict(self) -> list[dict[str, Any]]:
        return [optimizer.state_dict() for optimizer in self._optimizers]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for optimizer, state in zip(self._optimizers, states, strict=True):
            optimizer.load_state_dict(state)
