import re
import sys

import onnx
import pytest
import torch
from click.testing import CliRunner
from diffusers.models.downsampling import Downsample2D
from diffusers.models.resnet import ResnetBlock2D
from torch import nn

from atfs_sdk import ConfigurationError, Protector, process
from atfs_sdk.cli import export
from atfs_sdk.extractors import Custom, Diffusion, StarGANv1, StarGANv2
from atfs_sdk.extractors.architectures.stargan import EncoderV1, EncoderV2
from atfs_sdk.gradient.backends import load_backend, providers, runtime
from atfs_sdk.gradient.encoder import Encoder
from atfs_sdk.gradient.export import cache
from tests import models
from tests.method.tensorrt_rules import find_violations
from tests.models import make_tiny_extractor
from tests.support import make_portrait

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ATFS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(process, "_loaded", {})


def list_graphs():
    return list(process.get_cache_directory().rglob("*.onnx"))


def get_used_backend(extractor, **options):
    protector = Protector(preset="strong", steps=1, extractors=[extractor], device="cpu", **options)
    return protector.protect_file(make_portrait()).report.backend


def assert_agree(extractor, sizes, precision="float32", error=0.02):
    exported = load_backend(extractor, "onnx", precision, CPU)
    eager = load_backend(extractor, "torch", "float32", CPU)
    for size in sizes:
        pixels = torch.rand(1, 3, *size)
        target = eager.extract_features(torch.rand_like(pixels))
        for actual, expected in zip(
            *(backend.compute_gradient(pixels, target) for backend in (exported, eager)),
            strict=True,
        ):
            assert (actual - expected).norm() < error * expected.norm()


def test_one_plain_graph_serves_every_shape():
    assert_agree(make_tiny_extractor(), [(8, 8), (16, 200), (72, 72), (33, 47)])
    (path,) = list_graphs()
    assert {node.domain for node in onnx.load(path).graph.node} == {""}


@pytest.mark.parametrize("version", [1, 2])
def test_stargan_exports(version, tmp_path):
    extractor_class, *network = (
        (StarGANv1, EncoderV1([0] * 5)) if version == 1 else (StarGANv2, EncoderV2(), "generator")
    )
    extractor = extractor_class(models.save_stargan(tmp_path / "g.ckpt", *network), side=96)
    assert_agree(extractor, [(96, 96)])
    assert not find_violations(*list_graphs(), side=96)
    assert_agree(extractor, [(96, 96)], "auto", error=0.1)


def test_a_diffusion_encoders_plain_graph_follows_tensorrts_rules(tmp_path):
    extractor = Diffusion(models.save_autoencoder(tmp_path))
    path = cache.ensure_graph(extractor, Encoder(extractor))
    max_side = providers.get_tensorrt_max_side(extractor, make_feature_shape(2))
    assert not find_violations(path, max_side)
    assert find_violations(path, max_side + 8) == {"too many values"}


class EachKernel(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first = nn.Conv2d(3, 64, 3, padding=1)
        self.halve = Downsample2D(64, use_conv=True, padding=0, name="op")
        self.block = ResnetBlock2D(in_channels=64, out_channels=96, temb_channels=None)

    def forward(self, x):
        return self.block(self.halve(self.first(x)).mul_(2), None).view(1, -1)


def test_the_cpus_graph_has_its_kernels_for_every_shape_and_never_goes_to_a_gpu(monkeypatch):
    extractor = Custom(EachKernel())
    assert_agree(extractor, [(8, 8), (2, 200), (72, 72), (33, 47)], "auto", error=1e-3)
    exported, eager = (load_backend(extractor, name, "auto", CPU) for name in ("onnx", "torch"))
    feed = torch.rand(1, 3, 24, 40), torch.tensor(0.5)
    torch.testing.assert_close(
        *(backend.compute_gradient(*feed)[0] for backend in (exported, eager)), rtol=1e-4, atol=0
    )
    (path,) = list_graphs()
    assert "Conv" not in {node.op_type for node in onnx.load(path).graph.node}
    input_names = [value.name for value in onnx.load(path).graph.input]
    assert input_names[:3] == ["pixels", "target", "module.halve.spectra"]  # as cached graphs have
    assert path.stat().st_size < 1e6  # Its 8 MB of transformed weights stay with torch.
    assert "operator Col2Im" in find_violations(path, 64)
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: [providers.CUDA])
    gpu = torch.device("cuda:0")
    assert runtime.find_cached_backend(extractor, Encoder(extractor), "float32", gpu) == "torch"


@pytest.mark.parametrize(
    ("options", "variants"),
    [("", ["float32", "cpu1"]), ("--device cpu", ["cpu1"]), ("--device cuda", ["float32"])],
)
def test_the_command_exports_for_the_device_named_or_for_both(options, variants, monkeypatch):
    monkeypatch.setattr(
        cache, "ensure_graph", lambda *arguments, force: cache.get_graph_path(*arguments)
    )
    result = CliRunner().invoke(export.command, f"-e sd {options}")
    assert re.findall(r"/sd-(\w+)-", result.output) == variants


def test_auto_never_exports_and_on_a_gpu_uses_only_cached_graphs(monkeypatch):
    def select_gpu_backend(extractor, precision):
        return runtime.find_cached_backend(
            extractor, Encoder(extractor), precision, torch.device("cuda:0")
        )

    extractor = make_tiny_extractor()
    assert (
        get_used_backend(extractor) == select_gpu_backend(extractor, "float32") == "torch"
        and not list_graphs()
    )
    assert get_used_backend(extractor, backend="onnx") == "onnx"
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: [providers.CUDA])
    assert [select_gpu_backend(extractor, p) for p in ("float32", "bfloat16")] == ["onnx", "torch"]
    other_weights = make_tiny_extractor(1, name="tiny0")
    assert select_gpu_backend(other_weights, "float32") == "torch"


def test_a_corrupt_or_stale_graph_is_an_error_until_a_forced_export():
    extractor = make_tiny_extractor()
    path = cache.ensure_graph(extractor, Encoder(extractor))
    model = onnx.load(path)
    weight = max(model.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    weight.raw_data = bytes(len(weight.raw_data))
    for content in (path.read_bytes()[:500], model.SerializeToString()):
        path.write_bytes(content)
        with pytest.raises(ConfigurationError, match="atfs export --force"):
            get_used_backend(extractor, backend="onnx")
    cache.ensure_graph(extractor, Encoder(extractor), force=True)
    assert get_used_backend(extractor, backend="onnx") == "onnx"


class Branching(nn.Module):
    def forward(self, x):
        return x.square() if x.mean() > 0 else x.sin()


def test_a_failed_export_leaves_nothing_and_torch_still_works():
    with pytest.raises(ConfigurationError, match='backend="torch"'):
        get_used_backend(Custom(Branching()), backend="onnx")
    assert not list_graphs() and get_used_backend(Custom(Branching())) == "torch"


def test_a_named_back_end_runs_or_raises(monkeypatch):
    with pytest.raises(ConfigurationError, match="needs an NVIDIA GPU"):
        get_used_backend(make_tiny_extractor(), backend="tensorrt")
    with pytest.raises(ConfigurationError, match="runs in float32"):
        get_used_backend(
            make_tiny_extractor(precisions=("float32", "bfloat16")),
            backend="onnx",
            precision="bfloat16",
        )
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: [providers.CPU])
    with pytest.raises(ConfigurationError, match=r"no CUDAExecutionProvider.*pip uninstall"):
        runtime.RuntimeBackend(
            make_tiny_extractor(),
            Encoder(make_tiny_extractor()),
            "onnx",
            "float32",
            torch.device("cuda:0"),
        )
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(ConfigurationError, match="`onnx` extra"):
        get_used_backend(make_tiny_extractor(), backend="onnx")


def test_engines_have_separate_directories_and_cover_every_tile():
    first_path, second_path = (
        cache.get_graph_path(extractor, Encoder(extractor))
        for extractor in (make_tiny_extractor(0), make_tiny_extractor(1, name="tiny0"))
    )
    keys = [
        (first_path, "float32", make_tiny_extractor(), ("a",)),
        (second_path, "float32", make_tiny_extractor(), ("a",)),
        (first_path, "bfloat16", make_tiny_extractor(), ("a",)),
        (first_path, "float32", make_tiny_extractor(side=256), ("a",)),
        (first_path, "float32", make_tiny_extractor(), ("b",)),
    ]
    assert len({providers.get_engine_directory(*key) for key in keys}) == 5
    _, options = providers.configure_tensorrt(
        torch.device("cuda:1"), first_path, "bfloat16", make_tiny_extractor(), make_feature_shape(8)
    )
    assert options["trt_profile_min_shapes"] == "pixels:1x3x8x8,target:4"
    assert options["trt_profile_max_shapes"] == "pixels:1x3x1024x1024,target:65536"
    assert options["device_id"] == 1 and options["trt_bf16_enable"] > options["trt_fp16_enable"]


def make_feature_shape(stride):
    return lambda height, width: (1, 4, height // stride, width // stride)


@pytest.mark.parametrize("stride", [1, 2, 4, 8])
@pytest.mark.parametrize("side", [128, 512, 1024])
def test_an_engine_keeps_attention_within_what_tensorrt_can_hold(stride, side):
    max_side = providers.get_tensorrt_max_side(
        make_tiny_extractor(side=side), make_feature_shape(stride)
    )
    assert (max_side // stride) ** 4 < 2**31 and max_side % 8 == 0
    assert min(side, 208 * stride) <= max_side <= 2 * side


@pytest.mark.parametrize("is_per_channel", [False, True])
def test_a_graph_drains_as_torch_does(is_per_channel):
    exported, eager = (
        load_backend(make_tiny_extractor(), name, "float32", CPU) for name in ("onnx", "torch")
    )
    pixels = torch.rand(1, 3, 24, 40)
    target = (
        eager.extract_features(pixels).mean((2, 3), True) if is_per_channel else torch.zeros(())
    )
    torch.testing.assert_close(
        *(backend.compute_gradient(pixels, target)[1] for backend in (exported, eager))
    )
