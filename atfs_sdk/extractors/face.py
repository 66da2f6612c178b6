"""Face embedders: the ONNX models through which face swaps and face searches read an identity."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from atfs_sdk.errors import ConfigurationError
from atfs_sdk.extractors.base import Extractor, hash_files
from atfs_sdk.extractors.hub import load_cache_first
from atfs_sdk.extras import require_extra

if TYPE_CHECKING:
    from torch import nn

HUB_PREFIX = "hf://"
SFACE = f"{HUB_PREFIX}opencv/face_recognition_sface/face_recognition_sface_2021dec.onnx"
YUNET = f"{HUB_PREFIX}opencv/face_detection_yunet/face_detection_yunet_2023mar.onnx"


class InputLayout(NamedTuple):
    """The input of an embedder's graph. `value_range` is its values for black and white."""

    name: str
    height: int
    width: int
    value_range: tuple[float, float]


@dataclass(frozen=True)
class FaceEmbedder(Extractor):
    """An ONNX face embedder, such as ArcFace, SFace or MobileFaceNet.

    Attributes:
        source: A path, or a file on the hub as "hf://owner/repository/file.onnx".
        detector: The YuNet model that finds and aligns the faces, named in the same way.
        side, input_range: Read from `source` when the extractor is created, unless both are given.
        max_similarity: The highest cosine between a face's embeddings in the original and in the
            output that counts as protected.
    """

    source: str | Path
    _: KW_ONLY
    detector: str | Path = YUNET
    max_similarity: float = 0.3
    side: int = 0
    multiple: int = 1
    filter: str = "bilinear"
    face: bool | None = True
    input_range: tuple[float, float] = (0.0, 0.0)

    def __post_init__(self) -> None:
        for name in ("source", "detector"):
            if not isinstance(value := getattr(self, name), str | Path):
                raise ConfigurationError(f"{name} must be the path of an ONNX file, not {value!r}.")
        if not isinstance(self.max_similarity, Real) or not 0 <= self.max_similarity < 1:
            raise ConfigurationError(
                f"max_similarity must be at least 0 and under 1, not {self.max_similarity!r}."
            )
        if (self.face, self.filter, self.aim, self.includes_half_size) != (
            True,
            "bilinear",
            "repel",
            False,
        ):
            raise ConfigurationError(
                "FaceEmbedder does not take face, filter, aim or includes_half_size."
            )
        if not self.side or self.input_range == (0, 0):
            layout = get_input_layout(self._read_graph())
            object.__setattr__(self, "side", self.side or layout.height)
            if self.input_range == (0, 0):
                object.__setattr__(self, "input_range", layout.value_range)
        super().__post_init__()

    def get_default_name(self) -> str:
        return Path(self.source).stem

    def get_origin(self) -> str:
        return hash_files(resolve_model_path(self.source))

    def is_installed(self) -> bool:
        return is_model_cached(self.source) and is_model_cached(self.detector)

    def load(self) -> nn.Module:
        from atfs_sdk.extractors.architectures.onnx_graph import OnnxEmbedder

        resolve_model_path(self.detector)  # `atfs download` fetches both files through this.
        graph = self._read_graph()
        layout = get_input_layout(graph)
        if layout.height != self.side:
            raise ConfigurationError(
                f"side={self.side} differs from the input height {layout.height} of {self.source}."
            )
        return OnnxEmbedder(graph, layout.name, layout.width)

    def _read_graph(self) -> Any:
        require_extra("identity", "FaceEmbedder")
        import onnx

        path = resolve_model_path(self.source)
        try:
            return onnx.load(path).graph
        except Exception as error:
            raise ConfigurationError(f"Cannot load the ONNX model {path}: {error}") from error


def get_input_layout(graph: Any) -> InputLayout:
    """Read the input's shape, and infer its range from the scaling at the start of `graph`."""
    weights = {tensor.name for tensor in graph.initializer}  # Older files list these as inputs.
    inputs = [value for value in graph.input if value.name not in weights]
    shape = [size.dim_value for value in inputs for size in value.type.tensor_type.shape.dim]
    if len(inputs) != 1 or len(shape) != 4 or shape[1] != 3 or not 0 < shape[3] <= shape[2]:
        raise ConfigurationError(
            "A face embedder needs one input shaped (batch, 3, height, width), with a fixed height "
            f"and a width of at most that. This model's sizes are {shape}, with 0 for dynamic."
        )
    takes_levels = _compute_input_gain(graph, inputs[0].name) < 0.1
    return InputLayout(
        inputs[0].name, shape[2], shape[3], (0.0, 255.0) if takes_levels else (-1.0, 1.0)
    )


def _compute_input_gain(graph: Any, input_name: str) -> float:
    """The product of the constant factors applied to the input before the first convolution."""
    from onnx.numpy_helper import to_array

    constants = {tensor.name: tensor for tensor in graph.initializer}
    scaled_names, factors = {input_name}, []
    for node in graph.node:
        if node.op_type == "Conv":
            break
        if node.op_type == "Constant":
            constants[node.output[0]] = node.attribute[0].t
        elif scaled_names.intersection(node.input):
            scaled_names.update(node.output)
            if exponent := {"Mul": 1, "Div": -1}.get(node.op_type):
                operands = (to_array(constants[name]) for name in node.input if name in constants)
                factors += [float(abs(operand).mean()) ** exponent for operand in operands]
    return math.prod(factors)


def resolve_model_path(source: str | Path) -> Path:
    """The local path of a model. A hub file is downloaded unless it is cached."""
    if hub_file := _parse_hub_file(source):
        from huggingface_hub import hf_hub_download

        return Path(load_cache_first(hf_hub_download, hub_file[0], filename=hub_file[1]))
    if not Path(source).is_file():
        raise ConfigurationError(
            f"{source} is not a file. Give a path, or {HUB_PREFIX}owner/repository/file.onnx."
        )
    return Path(source)


def is_model_cached(source: str | Path) -> bool:
    """Whether `resolve_model_path` succeeds without a download."""
    if hub_file := _parse_hub_file(source):
        from huggingface_hub.constants import HF_HUB_CACHE

        # `auto` asks at every start, and importing the hub's client takes a tenth of a second.
        if not Path(HF_HUB_CACHE, f"models--{hub_file[0].replace('/', '--')}").is_dir():
            return False
        from huggingface_hub import try_to_load_from_cache

        return isinstance(try_to_load_from_cache(*hub_file), str)
    return Path(source).is_file()


def _parse_hub_file(source: str | Path) -> tuple[str, str] | None:
    """The repository and the file name, or None if `source` is not a hub file."""
    parts = str(source).removeprefix(HUB_PREFIX).split("/", 2)
    if not str(source).startswith(HUB_PREFIX) or len(parts) < 3:
        return None
    return f"{parts[0]}/{parts[1]}", parts[2]
