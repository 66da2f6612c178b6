import json
import logging
import sys
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image, ImageSequence, JpegImagePlugin

from atfs_sdk import BadImage, ImageTooLarge, Protector
from atfs_sdk.cli import main
from atfs_sdk.engine import identity
from atfs_sdk.extractors import NAMED, FaceEmbedder
from atfs_sdk.faces.recognizer import FaceRecognizer
from atfs_sdk.geometry.alignment import displace_landmarks
from atfs_sdk.gradient.face_attack import ATTEMPTS
from tests.identity.models import write_arcface, write_fixed_shape_detector, write_sface
from tests.models import make_tiny_extractor
from tests.support import compute_difference, decode_image, encode_image, get_shared_path


def measure_similarity(recognizer, original, output):
    faces = recognizer.detect_faces(original)
    return max(map(max, recognizer.compare_images(original, faces, output).values()))


def run_command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


@pytest.fixture(scope="module")
def result(embedder, face_image):
    return Protector(extractors=[embedder], device="cpu").protect_file(
        encode_image(face_image, "PNG")
    )


def test_the_face_is_unrecognizable_within_epsilon(result, recognizer, face_image):
    report, output = result.report, decode_image(result.data)
    assert (report.preset, report.face_count, report.notes) == ("identity", 1, ())
    assert report.identity_similarity < 0.2 and compute_difference(face_image, output).max() <= 6
    assert report.identity_similarity == pytest.approx(
        measure_similarity(recognizer, face_image, output)
    )
    generator_only = Protector(preset="fast").protect(face_image)
    assert measure_similarity(recognizer, face_image, generator_only) > 0.7


def test_the_generators_perturbation_stays_outside_the_face_only(result, face_image):
    original = np.asarray(face_image, float)
    actual = np.asarray(decode_image(result.data)) - original
    generated = np.asarray(Protector(preset="fast").protect(face_image)) - original
    is_same = (actual == generated).all(2)
    assert is_same[:, :60].all() and is_same[:50].all()
    assert is_same[75:85, 85:95].all() and not is_same[75:85, 155:165].all()  # It is no rectangle.
    face = np.s_[130:200, 130:190]
    assert abs(np.corrcoef(actual[face].ravel(), generated[face].ravel())[0, 1]) < 0.2


def test_a_photo_without_a_face_gets_the_generators_pass(protector):
    data = encode_image(
        Image.open(get_shared_path("photos", "train", "kodak_23.png")).reduce(3), "PNG"
    )
    actual, expected = (p.protect_file(data) for p in (protector, Protector(preset="fast")))
    assert not compute_difference(decode_image(actual.data), decode_image(expected.data)).any()
    assert (actual.report.face_count, actual.report.identity_similarity) == (0, None)
    assert actual.report.notes == (identity.NO_FACE,) and expected.report.face_count is None


@pytest.mark.parametrize(
    "case", ["rotated", "cut by the border", "24 pixels", "glasses", "profile"]
)
def test_difficult_faces_are_protected_as_jpegs(case, protector, recognizer, face_image):
    image = {
        "rotated": lambda: face_image.rotate(120),
        "cut by the border": lambda: face_image.crop((135, 0, 320, 215)),
        "24 pixels": lambda: face_image.resize((54, 54)),
        "glasses": lambda: Image.open(
            get_shared_path("photos", "train", "congress_C000537.jpg")
        ).reduce(3),
        "profile": lambda: load_profile(),
    }[case]()
    data = encode_image(image, "JPEG", quality=90)
    output = protector.protect_file(data)
    assert output.report.face_count == 1
    assert measure_similarity(recognizer, decode_image(data), decode_image(output.data)) <= 0.3


def load_profile():
    from skimage.data import camera

    return Image.fromarray(camera()).crop((130, 50, 330, 250))


def test_each_size_and_each_face_is_verified(protector, face_image):
    pair = Image.new("RGB", (220, 200))
    for left in (-50, 50):  # cheek to cheek
        pair.paste(face_image.crop((105, 60, 215, 260)), (left + 55, 0))
    large, small = protector.protect_sizes(encode_image(pair, "PNG"), [220, 16])
    assert large.report.face_count == 2 and large.report.identity_similarity <= 0.3
    assert small.report.face_count == 0


def test_a_face_of_2000_pixels_is_protected(protector, face_image):
    head = face_image.crop((95, 75, 225, 240)).resize((1820, 2310))
    report = protector.protect_file(encode_image(head, "JPEG", quality=90)).report
    assert report.face_count == 1 and report.identity_similarity <= 0.3


def test_a_small_face_that_jpeg_restores_gets_a_higher_quality(protector):
    scene = Image.open(get_shared_path("photos", "train", "kodak_14.png")).convert("RGB")
    upload = encode_image(
        scene.crop((144, 160, 192, 224)), "JPEG", quality=88
    )  # a face of 27 pixels
    output = protector.protect_file(upload)
    assert output.report.face_count == 1 and output.report.identity_similarity <= 0.3
    assert JpegImagePlugin.get_sampling(decode_image(output.data)) == 0  # 4:4:4
    with pytest.raises(BadImage, match="stayed recognizable"):
        protector.replace(quality=85).protect_file(upload)


def test_a_face_that_stays_recognizable_gets_every_attempt_and_then_an_error(
    embedder, face_image, recorder
):
    protector = Protector(extractors=[embedder], epsilon=1 / 255, steps=2, hooks=[recorder])
    with pytest.raises(BadImage, match="1 of 1 faces stayed recognizable after 3 attempts"):
        protector.protect(face_image)
    assert recorder.event_names == ["step"] * 2 * len(ATTEMPTS) + ["error"]


def test_verification_reads_the_output_as_decoded(protector, face_image, monkeypatch):
    from atfs_sdk import protector as module

    deliver = module.encode_verified

    def encode_with_original_face(original, protected, **options):
        return replace(
            deliver(original, protected, **options), data=encode_image(face_image, "PNG")
        )

    monkeypatch.setattr(module, "encode_verified", encode_with_original_face)
    with pytest.raises(BadImage, match=r"identity_similarity=1\.00"):
        protector.replace(steps=2).protect_file(encode_image(face_image, "PNG"))


def test_a_face_that_only_the_output_shows_is_protected(protector, face_image, monkeypatch):
    detect_faces = FaceRecognizer.detect_faces
    monkeypatch.setattr(
        FaceRecognizer,
        "detect_faces",
        lambda self, image: (
            detect_faces(self, image) if compute_difference(image, face_image).any() else []
        ),
    )
    report = protector.protect_file(encode_image(face_image, "PNG")).report
    assert report.face_count == 1 and report.identity_similarity <= 0.3
    assert report.notes == ("1 of 1 faces needed a more visible perturbation.",)


def make_animation(image, format):
    frames = [image.crop((60 + 3 * index, 50, 250 + 3 * index, 260)) for index in range(3)]
    return frames, encode_image(
        frames[0], format, save_all=True, append_images=frames[1:], duration=50
    )


def test_an_animation_reuses_the_previous_frames_perturbation(
    embedder, recognizer, face_image, recorder
):
    frames, data = make_animation(face_image, "PNG")
    output = Protector(extractors=[embedder], hooks=[recorder], device="cpu").protect_file(data)
    assert (
        output.report.face_count == 3
        and recorder.event_names.count("step") < 3 * output.report.steps
    )
    for before, after in zip(
        frames, ImageSequence.Iterator(decode_image(output.data)), strict=True
    ):
        assert measure_similarity(recognizer, before, after.convert("RGB")) <= 0.3


def test_work_past_the_limit_is_refused(protector, face_image, monkeypatch):
    monkeypatch.setattr(identity, "MAX_ATTEMPTS_PER_OUTPUT", 2)
    with pytest.raises(ImageTooLarge, match="more than 2 optimization attempts"):
        protector.replace(steps=1).protect_file(make_animation(face_image, "WEBP")[1])


def test_transparency_survives_and_nothing_is_logged(protector, face_image, caplog):
    image = face_image.convert("RGBA")
    image.paste((0, 0, 0, 0), (0, 0, 115, 320))
    with caplog.at_level(logging.DEBUG, "atfs_sdk"):
        output = np.asarray(protector.protect(image))
    assert not output[:, :115, 3].any() and compute_difference(output, image)[:, 115:].max() == 6
    assert not [record for record in caplog.records if record.name.startswith("atfs_sdk")]


@pytest.mark.parametrize("preset", ["identity", "strong"])
def test_an_embedder_shares_its_steps_with_other_extractors(
    preset, embedder, face_image, monkeypatch
):
    from atfs_sdk.gradient import attack

    run_pgd, names = attack.run_pgd, []

    def record_objectives(objectives, *arguments, **options):
        names.extend(objective.name for objective in objectives)
        return run_pgd(objectives, *arguments, **options)

    monkeypatch.setattr(attack, "run_pgd", record_objectives)
    extractors = [embedder, (make_tiny_extractor(name="editor"), 0.5)]
    protector = Protector(preset=preset, extractors=extractors, steps=10, device="cpu")
    report = protector.protect_file(encode_image(face_image.reduce(2), "PNG")).report
    assert names == list(report.extractors) == ["mobilefacenet", "editor"]
    assert report.identity_similarity <= 0.3 and report.largest_change <= 6


def test_every_embedder_must_be_defeated(embedder, face_image, tmp_path):
    path = write_arcface(tmp_path / "seeded.onnx", mxnet=False)
    seeded = FaceEmbedder(path, detector=embedder.detector)  # Random weights amplify nothing.
    with pytest.raises(BadImage, match="stayed recognizable"):
        Protector(extractors=[embedder, seeded], steps=4).protect(face_image.reduce(2))


def test_the_fingerprint_covers_the_threshold(protector, embedder):
    stricter = protector.replace(extractors=[replace(embedder, max_similarity=0.2)])
    assert stricter.warm_up().fingerprint != protector.warm_up().fingerprint


def test_the_command_protects_and_verifies(embedder, face_image, tmp_path):
    original, output = tmp_path / "a.png", tmp_path / "b.png"
    face_image.save(original)
    option = ["-e", f"face={embedder.source}+{embedder.detector}"]
    invocation = run_command("protect", original, "-o", output, *option, "--steps", 12, "--json")
    report = json.loads(invocation.stdout)["report"]
    assert report["face_count"] == 1

    invocation = run_command("verify", original, output, *option, "--quick", "--json")
    (row,) = json.loads(invocation.stdout)["identities"]
    assert invocation.exit_code == 0 and row["noise_similarity"] > 0.8
    assert row["similarity"] == pytest.approx(report["identity_similarity"])

    Protector(preset="fast").protect(face_image).save(output)
    invocation = run_command(
        "verify", original, output, *option, "--quick", "--sheet", tmp_path / "s.png"
    )
    assert invocation.exit_code == 1 and "FAIL on mobilefacenet" in invocation.stdout
    assert Image.open(tmp_path / "s.png").height > 224


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    return tmp_path / "hub"


def get_cache_path(hub_cache, source):
    owner, repository, name = source.removeprefix("hf://").split("/")
    directory, revision = hub_cache / f"models--{owner}--{repository}", "0" * 40
    for child in ("refs", f"snapshots/{revision}"):
        (directory / child).mkdir(parents=True)
    (directory / "refs/main").write_text(revision)
    return directory / "snapshots" / revision / name


def test_auto_chooses_identity_once_the_weights_are_installed(hub_cache, embedder):
    assert Protector(device="cpu").warm_up().preset == "fast"
    assert "atfs download -e sface" in run_command("doctor", "--device", "cpu").stdout

    sface = NAMED["sface"]
    write_sface(get_cache_path(hub_cache, sface.source))
    write_fixed_shape_detector(embedder.detector, get_cache_path(hub_cache, sface.detector))
    setup = Protector(device="cpu").warm_up()
    assert (setup.preset, setup.extractors) == ("identity", ("sface",))
    assert "identity with 30 steps" in run_command("doctor", "--device", "cpu").stdout
    assert run_command("download", "-e", "sface").stdout == "sface: ready\n"
    assert Protector(device="cpu", target="stripes").warm_up().preset == "fast"


def test_the_preset_needs_no_diffusers(embedder, face_image, monkeypatch):
    for name in ("diffusers", "transformers", "skimage", "onnxscript"):
        monkeypatch.setitem(sys.modules, name, None)
    protector = Protector(extractors=[replace(embedder, name="unloaded")], steps=12)
    assert protector.protect_file(encode_image(face_image.reduce(3), "PNG")).report.face_count == 1


def test_verification_covers_other_tools_alignments(result, recognizer, face_image):
    (face,), output = recognizer.detect_faces(face_image), decode_image(result.data)
    others = displace_landmarks(face)
    assert all(
        np.abs(other.landmarks - face.landmarks).max() / face.size > 0.02 for other in others
    )
    displaced = recognizer.compare_face(face_image, face, output, others).max()
    assert result.report.identity_similarity >= displaced
    assert displaced > recognizer.compare_face(face_image, face, output).max()
