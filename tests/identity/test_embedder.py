from functools import partial

import numpy as np
import onnxruntime
import pytest
import torch

from atfs_sdk import ConfigurationError, Protector
from atfs_sdk.engine.plan import make_plan
from atfs_sdk.extractors import NAMED, FaceEmbedder, Vision
from atfs_sdk.geometry.alignment import TEMPLATE, align_face
from atfs_sdk.gradient.backends import load_backend
from atfs_sdk.gradient.encoder import Encoder
from atfs_sdk.gradient.face_objective import FaceObjective
from atfs_sdk.gradient.losses import FeatureLoss
from atfs_sdk.settings import Settings
from tests.identity.models import GraphBuilder, write_arcface, write_sface
from tests.support import get_shared_path, make_portrait

CPU = torch.device("cpu")
LAYOUTS = {
    "arcface-r50": (partial(write_arcface, mxnet=False), (-1, 1), 112),
    "arcface-r100": (partial(write_arcface, mxnet=True), (0, 255), 112),
    "sface": (write_sface, (0, 255), 112),
    "mobilefacenet": (lambda _: get_shared_path("opponents", "mobilefacenet.onnx"), (-1, 1), 96),
}


def to_tensor(image):
    return torch.tensor(np.asarray(image)).permute(2, 0, 1)[None] / 255


@pytest.mark.parametrize("layout", LAYOUTS)
def test_output_and_gradient_match_onnx_runtime(layout, tmp_path):
    write_model, (black, white), width = LAYOUTS[layout]
    path = write_model(tmp_path / "model.onnx")
    embedder = FaceEmbedder(path, detector=path)
    assert (embedder.side, embedder.input_range) == (112, (black, white))
    session = onnxruntime.InferenceSession(path)

    def run_session(pixels):
        values = (pixels * (white - black) + black)[..., 56 - width // 2 : 56 + width // 2]
        output = session.run(None, {session.get_inputs()[0].name: values.detach().numpy()})[0][0]
        return output / np.linalg.norm(output)

    pixels = to_tensor(make_portrait(112, 112)).requires_grad_()
    embeddings = Encoder(embedder)(torch.cat([pixels, pixels.flip(2)]))
    np.testing.assert_allclose(embeddings[0].detach(), run_session(pixels), atol=1e-4)
    np.testing.assert_allclose(embeddings[1].detach(), run_session(pixels.flip(2)), atol=1e-4)

    (gradient,) = torch.autograd.grad(embeddings[0, 0], pixels)
    step = 0.002 * gradient / gradient.norm()
    slope = (run_session(pixels + step)[0] - run_session(pixels - step)[0]) / 0.004
    assert slope == pytest.approx(float(gradient.norm()), rel=0.03)


def test_the_exported_gradient_matches_torch(tmp_path):
    path = write_sface(tmp_path / "model.onnx")
    embedder, pixels = FaceEmbedder(path, detector=path), to_tensor(make_portrait(112, 112))
    eager, exported = (load_backend(embedder, name, "auto", CPU) for name in ("torch", "onnx"))
    reference = eager.extract_features(pixels.flip(3))
    expected, actual = (
        backend.compute_gradient(pixels, reference)[1] for backend in (eager, exported)
    )
    assert exported.name == "onnx" and (actual - expected).norm() < 0.01 * expected.norm()


def test_the_differentiable_warp_matches_the_tools_alignment(embedder, recognizer, face_image):
    image = face_image.rotate(25).crop((0, 20, 320, 300))
    (face,) = recognizer.detect_faces(image)
    backend = load_backend(embedder, "torch", "auto", CPU)
    objective = FaceObjective(
        FeatureLoss(embedder, backend, "repel", CPU), 1, to_tensor(image), [face.landmarks], 0
    )
    actual = objective._warp_faces(to_tensor(image), [TEMPLATE])
    assert (actual - to_tensor(align_face(image, face, 112))).abs().max() < 1.01 / 255


def test_an_unsupported_operator_is_named(tmp_path):
    graph = GraphBuilder("data", 1)
    graph.add_node("Erf")
    path = graph.save_model(tmp_path / "model.onnx")
    with pytest.raises(ConfigurationError, match="operator Erf"):
        FaceEmbedder(path, detector=path).load()


def test_a_wrong_conversion_is_refused(embedder, tmp_path, monkeypatch):
    from atfs_sdk.extractors.architectures import onnx_graph

    monkeypatch.setitem(onnx_graph._OPERATORS, "Add", torch.sub)
    path = write_arcface(tmp_path / "model.onnx", mxnet=False)
    with pytest.raises(ConfigurationError, match="differs from ONNX Runtime"):
        Protector(extractors=[FaceEmbedder(path, detector=embedder.detector)]).warm_up()


def test_bad_files_get_clear_errors(tmp_path):
    (tmp_path / "text.onnx").write_text("not a model")
    path = write_sface(tmp_path / "model.onnx")
    for source, message in [("missing.onnx", "is not a file"), ("text.onnx", "Cannot load")]:
        with pytest.raises(ConfigurationError, match=message):
            FaceEmbedder(tmp_path / source)
    with pytest.raises(ConfigurationError, match="not a YuNet"):
        Protector(extractors=[FaceEmbedder(path, detector=path)]).warm_up()
    with pytest.raises(ConfigurationError, match="input height 112"):
        FaceEmbedder(path, detector=path, side=128).load()
    with pytest.raises(ConfigurationError, match="max_similarity"):
        FaceEmbedder(path, max_similarity=1)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"preset": "fast", "extractors": ["sface"]}, 'needs preset="identity"'),
        ({"preset": "paper", "extractors": ["sface"]}, 'needs preset="identity"'),
        ({"preset": "identity", "target": "stripes"}, "takes no target"),
        ({"preset": "identity", "extractors": ["sd"]}, "needs a FaceEmbedder"),
        ({"preset": "identity", "steps": 0}, "steps"),
        ({"preset": "identity", "precision": "float16"}, "float16"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(keywords, message):
    with pytest.raises(ConfigurationError, match=message):
        Protector(**keywords)


def test_sface_names_only_permissively_licensed_files():
    assert NAMED["sface"].source.startswith("hf://opencv/face_recognition_sface/")
    assert NAMED["sface"].detector.startswith("hf://opencv/face_detection_yunet/")


def test_an_image_encoder_alone_takes_fewer_steps():
    vision = Vision("unloaded", framing="square", side=224, crop=1.0, filter="bicubic")
    for extractors, expected in [([vision], 6), ([vision, "sface"], 30)]:
        settings = Settings(preset="identity", extractors=extractors)
        assert make_plan(settings, on_gpu=False).steps == expected
