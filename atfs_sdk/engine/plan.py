"""Resolving settings to a plan: the preset, its extractors and target, and the initial network."""

from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from atfs_sdk.errors import ConfigurationError
from atfs_sdk.extractors import NAMED, Custom, FaceEmbedder, Vision
from atfs_sdk.extras import has_extra, require_extra
from atfs_sdk.gradient.device import get_gpu_count, has_gpu_driver
from atfs_sdk.one_pass.metadata import WEIGHTS_DIRECTORY, NetworkMetadata
from atfs_sdk.presets import FAST, IDENTITY, NETWORKS, PRESETS, STRONG, Preset
from atfs_sdk.settings import Settings, WeightedExtractors, resolve_extractors, validate_backend


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Settings with every default resolved.

    Attributes:
        extractors: Those that PGD optimizes against.
        target: The target of every extractor, or None if each uses its own `aim`.
        network, metadata: The generator of the initial perturbation, or None to start from zero.
    """

    preset: Preset
    steps: int
    extractors: WeightedExtractors
    target: str | Image.Image | None
    masking: bool
    network: Path | None = None
    metadata: NetworkMetadata | None = None

    @property
    def embedders(self) -> list[tuple[FaceEmbedder, float]]:
        """The face embedders among `extractors`, with their weights."""
        return [
            (extractor, weight)
            for extractor, weight in self.extractors
            if isinstance(extractor, FaceEmbedder)
        ]

    @property
    def has_image_steps(self) -> bool:
        """Whether it takes steps on the whole image, and not only on faces."""
        return bool(self.steps) and len(self.embedders) < len(self.extractors)


def validate_settings(settings: Settings) -> None:
    """Raise any error that first use would raise, without starting CUDA: a fork may follow."""
    try:
        plan = make_plan(settings, on_gpu=(settings.device or "cpu") != "cpu")
    except ConfigurationError:
        if not (settings.device is None and has_gpu_driver() and has_extra("torch")):
            raise
        plan = make_plan(settings, on_gpu=bool(get_gpu_count()))
    needs_diffusers = not all(
        isinstance(extractor, Custom | FaceEmbedder) for extractor, _ in plan.extractors
    )
    if plan.embedders:
        require_extra("identity", f'preset="{plan.preset.name}" with a face embedder')
    if plan.steps:
        feature = f'preset="{plan.preset.name}" with {plan.steps} steps'
        require_extra("torch", feature, diffusers=needs_diffusers)
    elif settings.backend == "torch" or (settings.device or "cpu") != "cpu":
        require_extra("torch", 'A GPU, or backend="torch",', diffusers=False)
    validate_backend(settings.backend, on_gpu=settings.device != "cpu")
    if plan.steps and settings.backend in ("onnx", "tensorrt"):
        require_extra(settings.backend, f'backend="{settings.backend}"', diffusers=needs_diffusers)
    for extractor, _ in plan.extractors if plan.steps else ():
        extractor.validate_precision(settings.precision)
        if extractor.face and not plan.embedders:
            require_extra("faces", f"The face extractor {extractor.name!r}")


def make_plan(settings: Settings, *, on_gpu: bool) -> Plan:
    preset = PRESETS.get(settings.preset) or _choose_preset(settings, on_gpu)
    extractors = resolve_extractors(settings.extractors or preset.extractors)
    target = settings.target
    _validate_embedders(preset, extractors, target)
    steps = preset.steps if settings.steps is None else settings.steps
    if settings.steps is None and not _has_embedder(extractors):
        steps = preset.steps_without_embedder or steps
    if preset.algorithm_1:
        if steps * settings.levels <= 5:
            raise ConfigurationError(
                f"steps={steps} with a step size of epsilon / 10 changes no pixel by a level. "
                "Increase steps or epsilon."
            )
        return Plan(
            preset=preset,
            steps=steps,
            extractors=extractors,
            target=target or preset.target,
            masking=False,
        )

    is_shipped = settings.network is None
    network = _get_shipped_network(settings) if is_shipped else Path(str(settings.network))
    metadata = NetworkMetadata.read(network)
    if not is_shipped and settings.extractors is None and preset is not IDENTITY:
        extractors = _get_trained_extractors(metadata, steps)
    plan = Plan(
        preset=preset,
        steps=steps,
        extractors=extractors,
        target=target or metadata.target,
        masking=settings.masking,
        network=network,
        metadata=metadata,
    )
    if preset.only_as_trained and (
        mismatch := _find_network_mismatch(settings, plan, metadata, on_gpu)
    ):
        raise ConfigurationError(
            f'The {preset.name} preset {mismatch}. Use preset="strong", which takes minutes on a '
            "CPU, or a network from `atfs train`."
        )
    return plan


def is_identity_ready() -> bool:
    """Whether the identity preset's packages and default weights are installed."""
    return has_extra("identity") and all(NAMED[name].is_installed() for name in IDENTITY.extractors)


def _choose_preset(settings: Settings, on_gpu: bool) -> Preset:
    """Resolve `preset="auto"`. Settings that configure the generator select `fast`."""
    if settings.steps == 0:
        return FAST
    if on_gpu:
        return STRONG
    if settings.extractors:
        return IDENTITY if _has_embedder(settings.weighted_extractors) else FAST
    is_default = settings.steps is None and settings.target is None and settings.network is None
    return IDENTITY if is_default and is_identity_ready() else FAST


def _has_embedder(extractors: WeightedExtractors) -> bool:
    return any(isinstance(extractor, FaceEmbedder) for extractor, _ in extractors)


def _validate_embedders(preset: Preset, extractors: WeightedExtractors, target: object) -> None:
    has_embedder = _has_embedder(extractors)
    if has_embedder and preset not in (IDENTITY, STRONG):
        raise ConfigurationError(
            f'A face embedder needs preset="identity" or "strong", not preset="{preset.name}".'
        )
    if has_embedder and target is not None:
        raise ConfigurationError("A face embedder takes no target: it moves away from each face.")
    has_vision = any(isinstance(extractor, Vision) for extractor, _ in extractors)
    if preset is IDENTITY and not (has_embedder or has_vision):
        raise ConfigurationError(
            'preset="identity" needs a FaceEmbedder, such as "sface", or a Vision in extractors.'
        )


def _get_shipped_network(settings: Settings) -> Path:
    target = settings.target if isinstance(settings.target, str) else None
    survives_jpeg = bool(settings.survive_jpeg)
    return WEIGHTS_DIRECTORY / NETWORKS.get((target, survives_jpeg), NETWORKS[None, survives_jpeg])


def _get_trained_extractors(metadata: NetworkMetadata, steps: int) -> WeightedExtractors:
    """Return the extractors that a user's network was trained on, if `NAMED` has them."""
    if all(name in NAMED and metadata.is_trained_on(NAMED[name]) for name in metadata.extractors):
        return resolve_extractors(metadata.extractors)
    if steps:
        raise ConfigurationError(
            f"Steps need the network's own extractors, {metadata.extractors}. Pass them as "
            'extractors=, or use preset="fast" with no steps.'
        )
    return ()


def _find_network_mismatch(
    settings: Settings, plan: Plan, metadata: NetworkMetadata, on_gpu: bool
) -> str | None:
    """Describe a setting that the network does not support, or return None."""
    for extractor, _ in plan.extractors if settings.extractors else ():
        if not metadata.is_trained_on(extractor):
            return f"is trained for {metadata.extractors}, not for {extractor.name!r} as given"
        is_shipped = plan.network is not None and plan.network.parent == WEIGHTS_DIRECTORY
        if extractor.framing == "own-size" or (is_shipped and extractor.framing != "short-side"):
            return f"is not trained for {extractor.name!r} with framing={extractor.framing!r}"
        if (
            not extractor.fixed_size
            and not metadata.sides[0] <= extractor.side <= metadata.sides[1]
        ):
            return f"is not trained for {extractor.name!r} at {extractor.side} pixels"
    if plan.target != metadata.target:
        return "is not trained for this target"
    if settings.survive_jpeg and settings.survive_jpeg < (metadata.survive_jpeg or 101):
        return f"is not trained to survive JPEG at quality {settings.survive_jpeg}"
    if plan.steps:
        return None
    if len({weight for _, weight in plan.extractors}) > 1:
        return "cannot apply extractor weights without steps"
    asks_for_gpu = on_gpu and settings.device is not None
    backends = ("auto", "torch") if asks_for_gpu else ("auto", "torch", "onnx")
    if settings.backend not in backends or settings.precision not in ("auto", "float32"):
        return "runs its network in float32, on torch or on ONNX Runtime's CPU provider"
    return None
