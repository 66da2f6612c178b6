from tests.identity.test_preset import measure_similarity
from tests.integrations import conftest
from tests.support import decode_image, encode_image

aws, moto = conftest.aws, conftest.moto


def test_s3_publishes_a_verified_photo_or_nothing(aws, protector, recognizer, face_image):
    upload = encode_image(face_image.reduce(3), "PNG")
    aws.bind_handler(protector.replace(epsilon=1 / 255, steps=1))(aws.put("weak.png", upload))
    aws.bind_handler(protector)(aws.put("a.png", upload))
    assert aws.list_public_keys() == ["out/a.png"]
    assert (
        measure_similarity(recognizer, decode_image(upload), decode_image(aws.get("out/a.png")))
        < 0.3
    )
