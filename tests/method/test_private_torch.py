"""The private torch APIs that the SDK depends on."""

import importlib.util
import inspect
import re

import pytest
import torch

from tests.support import ROOT

aten = torch.ops.aten


def test_no_other_private_api_is_used():
    directories = (
        ROOT / "atfs_sdk/gradient" / name for name in ("backends", "cpu_kernels", "export")
    )
    source = "".join(
        path.read_text() for directory in directories for path in directory.glob("*.py")
    )
    assert set(re.findall(r"torch(?:\.\w+)*?\.(?:_[a-zA-Z]\w*|experimental|ops)\b", source)) == {
        "torch._decomp",
        "torch._ops",
        "torch.fx.experimental",
        "torch.onnx._internal",
        "torch.ops",
    }


def test_silu_backward_can_overwrite_its_input():
    x, upstream = torch.randn(9, requires_grad=True), torch.randn(9)
    expected = torch.autograd.grad(torch.nn.functional.silu(x), x, upstream)[0]
    buffer = x.detach() + 0
    aten.silu_backward.grad_input(upstream, buffer, grad_input=buffer)
    torch.testing.assert_close(buffer, expected, msg="norm.py relies on this")


def test_torch_lists_its_decompositions_of_backward_operators():
    from torch._decomp import get_decompositions

    packet = aten._softmax_backward_data
    assert isinstance(packet, torch._ops.OpOverloadPacket), "trace.py finds operators by this type"
    assert packet.default in get_decompositions([packet]), "trace.py relies on this"


def test_make_fx_takes_real_weights_and_traces_symbolic_shapes():
    from torch.fx.experimental.proxy_tensor import make_fx

    from atfs_sdk.gradient.cpu_kernels.winograd import is_traced

    assert "_allow_non_fake_inputs" in inspect.signature(make_fx).parameters, "trace.py passes it"
    traced_inputs = []
    make_fx(lambda x: traced_inputs.append(x) or x + 1, tracing_mode="symbolic")(torch.ones(5))
    assert is_traced(traced_inputs[0]) and not is_traced(torch.ones(5))
    assert isinstance(traced_inputs[0].shape[0], torch.SymInt)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        (
            "convolution_backward",
            "grad_output input weight bias_sizes stride padding dilation transposed output_padding "
            "groups output_mask",
        ),
        (
            "avg_pool2d_backward",
            "grad_output self kernel_size stride padding ceil_mode count_include_pad "
            "divisor_override",
        ),
        ("native_group_norm_backward", "grad_out input mean rstd weight N C HxW group output_mask"),
        ("silu_backward", "grad_output self"),
    ],
)
def test_the_operators_that_we_decompose_keep_their_arguments(name, arguments):
    actual = [argument.name for argument in getattr(aten, name).default._schema.arguments]
    assert actual == arguments.split(), f"Update trace.py's decomposition of {name}."


def test_the_silenced_logger_exists():
    assert importlib.util.find_spec("torch.onnx._internal.exporter._registration"), "see trace.py"
