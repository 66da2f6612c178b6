import pytest
from PIL import Image

from atfs_sdk import Protector
from atfs_sdk.extractors import FaceEmbedder
from atfs_sdk.faces.recognizer import FaceRecognizer
from tests.support import get_shared_path


@pytest.fixture(scope="session")
def embedder():
    """A real MobileFaceNet, with a real YuNet."""
    return FaceEmbedder(
        get_shared_path("opponents", "mobilefacenet.onnx"),
        detector=get_shared_path("opponents", "yunet.onnx"),
    )


@pytest.fixture(scope="session")
def recognizer(embedder):
    return FaceRecognizer([embedder])


@pytest.fixture(scope="session")
def protector(embedder):
    return Protector(preset="identity", extractors=[embedder], steps=12, device="cpu")


@pytest.fixture(scope="session")
def face_image():
    """One face of about 140 pixels."""
    return Image.open(get_shared_path("photos", "train", "london_082_03.jpg")).resize((320, 320))
