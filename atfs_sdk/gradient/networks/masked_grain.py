"""The grain network, followed by a projection onto the perceptual constraint."""

from torch import Tensor

from atfs_sdk.gradient.networks.grain import GrainNetwork
from atfs_sdk.gradient.perceptual import compute_default_threshold, project


class MaskedGrainNetwork(GrainNetwork):
    """Adds the method from which the weightless "constrain" graph is exported."""

    def constrain(self, image: Tensor, perturbation: Tensor) -> Tensor:
        """Project `perturbation`, in units of epsilon. H and W are multiples of 16."""
        return project(perturbation, compute_default_threshold(image))
