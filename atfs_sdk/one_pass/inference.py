"""Dispatching to the code of a network's architecture."""

from typing import Protocol

from atfs_sdk.geometry.working_image import ResolutionPolicy, WorkingImage
from atfs_sdk.one_pass import grain, pattern
from atfs_sdk.one_pass.metadata import NetworkMetadata
from atfs_sdk.one_pass.runner import GeneratorOutput, Runner


class _Architecture(Protocol):
    def get_resolution_policy(self, metadata: NetworkMetadata) -> ResolutionPolicy: ...

    def generate_perturbation(
        self, runner: Runner, metadata: NetworkMetadata, working_image: WorkingImage, seed: int
    ) -> GeneratorOutput: ...


_MODULES: dict[str, _Architecture] = {"masked-grain": grain, "grain": grain, "pattern": pattern}


def get_resolution_policy(metadata: NetworkMetadata) -> ResolutionPolicy:
    """Return the resolution that the network works at."""
    return _MODULES[metadata.architecture].get_resolution_policy(metadata)


def generate_perturbation(
    runner: Runner, metadata: NetworkMetadata, working_image: WorkingImage, seed: int
) -> GeneratorOutput:
    """Run the network on `working_image`."""
    return _MODULES[metadata.architecture].generate_perturbation(
        runner, metadata, working_image, seed
    )
