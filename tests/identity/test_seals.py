"""Only an `identity` output passes an `identity` gate."""

from atfs_sdk import Protector, RemoteProtector
from atfs_sdk.integrations.gate import Gate
from tests.integrations.test_seal_terms import STORED, is_accepted, make_sealed_file, make_strong
from tests.service.servers import run_service
from tests.support import encode_image


def test_no_output_without_face_steps_passes(protector, png):
    for weaker in (Protector(preset="fast"), make_strong(steps=protector.settings.steps)):
        assert not is_accepted(make_sealed_file(weaker, png), protector)
    assert not is_accepted((STORED / "seal-2" / "photo.png").read_bytes(), protector)


def test_a_profiles_output_reports_its_faces_and_passes(protector, embedder, face_image):
    profile = {"preset": "identity", "extractors": [embedder], "steps": protector.settings.steps}
    with run_service(Protector(preset="fast", device="cpu"), profiles={"avatar": profile}) as url:
        gate = Gate(RemoteProtector(url, profile="avatar"), secret="stored")
        (output,) = gate.protect_sizes(encode_image(face_image, "PNG"), [None])
    assert output.report.face_count == 1 and output.report.identity_similarity < 0.5
    assert is_accepted(output.data, protector) and is_accepted(
        output.data, Protector(preset="fast")
    )
    assert is_accepted(output.data, protector.replace(epsilon=5 / 255, steps=1))
