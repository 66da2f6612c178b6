import numpy as np
import pytest
from PIL import Image

from atfs_sdk import ImageTooLarge
from atfs_sdk.faces.detector import FaceDetector
from atfs_sdk.geometry.alignment import TEMPLATE, estimate_alignment, invert_transform
from atfs_sdk.gradient.face_boxes import FaceFinder
from tests.identity.models import write_fixed_shape_detector
from tests.support import get_shared_path


def make_grid(image, columns, rows, side):
    grid, tile = Image.new("RGB", (columns * side, rows * side)), image.resize((side, side))
    for index in range(columns * rows):
        grid.paste(tile, (index % columns * side, index // columns * side))
    return grid


def test_alignment_matches_scikit_image():
    from skimage.transform import SimilarityTransform

    landmarks = TEMPLATE[:, ::-1] * (3, -3) + np.random.default_rng(0).normal(200, 5, (5, 2))
    expected = SimilarityTransform.from_estimate(landmarks, TEMPLATE).params[:2]
    np.testing.assert_allclose(invert_transform(estimate_alignment(landmarks)), expected, atol=1e-6)


@pytest.mark.parametrize("degrees", [30, 45, 90, 135, 180, 290])
def test_a_rotated_face_is_aligned_upright(degrees, embedder, recognizer, face_image):
    from atfs_sdk.geometry.alignment import align_face

    embeddings = []
    for image in (face_image, face_image.rotate(degrees, Image.Resampling.BICUBIC)):
        (face,) = recognizer.detect_faces(image)
        embeddings.append(recognizer.embed_crop(embedder, align_face(image, face, 112)))
    assert np.dot(*embeddings) > 0.9


@pytest.mark.parametrize("size", [24, 60, 400, 2000])
def test_a_face_of_any_size_is_found_once(size, recognizer, face_image):
    head = face_image.crop((80, 50, 240, 250))
    head = head.resize([round(side * size / 143) for side in head.size])
    image = Image.new("RGB", (max(head.width, 1500), max(head.height, 500)), "gray")
    image.paste(head, ((image.width - head.width) // 2, 0))
    (face,) = recognizer.detect_faces(image)
    assert face.size == pytest.approx(size, rel=0.2)


def test_a_fixed_shape_detector_finds_the_same_group(embedder, recognizer, face_image, tmp_path):
    group = make_grid(face_image, 5, 4, 150)
    fixed = FaceDetector(write_fixed_shape_detector(embedder.detector, tmp_path / "fixed.onnx"))
    expected, actual = recognizer.detect_faces(group), fixed.detect_faces(group)
    assert len(expected) == len(actual) == 20
    assert all(any(map(face.coincides_with, actual)) for face in expected)


def test_too_many_faces_are_refused(recognizer, face_image):
    with pytest.raises(ImageTooLarge, match="72 faces, over the limit of 64"):
        recognizer.detect_faces(make_grid(face_image, 9, 8, 80))


def test_a_scene_and_a_single_pixel_have_no_face(recognizer):
    assert not recognizer.detect_faces(
        Image.open(get_shared_path("photos", "train", "kodak_23.png"))
    )
    assert not recognizer.detect_faces(Image.new("L", (1, 1)))


def test_face_editors_get_their_boxes_from_the_embedders_detector(recognizer, face_image):
    image = face_image.rotate(90)  # The cascade finds upright faces only.
    (box,) = FaceFinder(recognizer).find_boxes(image)
    assert box.left < 90 and box.top < 90 and box.height == box.width > 180
