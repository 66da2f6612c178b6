"""An output has no hidden data of the original, and the report lists what was dropped."""

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageSequence

from atfs_sdk import ImageTooLarge, Size, Skip, Skipped
from atfs_sdk.photos import profiles
from atfs_sdk.testing import FakeProtector
from tests.photos.builders import (
    SRGB,
    crop_avif,
    insert_jpeg_segment,
    load_image,
    make_png_chunk,
    make_profile,
    parse_profile_tags,
)
from tests.photos.grain import GrainProtector
from tests.support import compute_difference, decode_image, encode_image, make_portrait

PROTECTOR = GrainProtector()
FACE = (16, 8, 48, 40)


def make_erased_image(behind):
    image = make_portrait()
    image.paste(behind.crop(FACE), FACE)
    alpha = Image.new("L", image.size, 255)
    alpha.paste(0, FACE)
    image.putalpha(alpha)
    return image


@pytest.mark.parametrize("format", ["PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("output", [None, "JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP"])
def test_what_transparency_hides_has_no_effect_on_any_output(format, output):
    protector = GrainProtector(output_format=output)
    files = [
        encode_image(make_erased_image(behind), format, lossless=True, exact=True)
        for behind in (make_portrait(), make_portrait().rotate(180))
    ]
    assert len({protector.protect(data) for data in files}) == 1
    assert len({protector.clean_file(data).data for data in files}) == 1
    assert len({protector.protect_sizes(data, [40])[0].data for data in files}) == 1
    assert "under full transparency" in protector.protect_file(files[0]).report.notes[0]


def test_hidden_pixels_are_erased_from_avif_animations_images_and_arrays():
    image = make_erased_image(make_portrait())
    moving = encode_image(
        image, "PNG", save_all=True, append_images=[make_erased_image(make_portrait().rotate(9))]
    )
    outputs = [
        decode_image(PROTECTOR.protect(encode_image(image, "AVIF", quality=100))),
        PROTECTOR.protect(image),
        Image.fromarray(PROTECTOR.protect(np.asarray(image))),
        *ImageSequence.all_frames(decode_image(PROTECTOR.protect(moving))),
    ]
    for output in outputs:
        hidden, face = (np.asarray(i.convert("L").crop(FACE)).ravel() for i in (output, image))
        assert np.abs(hidden.astype(int) - face).mean() > 30
    assert np.array_equal(np.asarray(image)[..., :3], make_portrait())


def make_profiles_with_payload(secret):
    tags = parse_profile_tags(SRGB)
    grown = (len(SRGB) + len(secret)).to_bytes(4) + SRGB[4:] + secret
    return {
        "after its end": SRGB + secret,
        "within its length": grown,
        "in a private tag": make_profile(tags | {b"priv": b"data\0\0\0\0" + secret}),
        "in its copyright": make_profile(tags | {b"cprt": b"text\0\0\0\0" + secret}),
        "after a curve": make_profile(tags | {b"rTRC": tags[b"rTRC"] + secret}),
        "after a color": make_profile(tags | {b"wtpt": tags[b"wtpt"] + secret}),
    }


@pytest.mark.parametrize("location", make_profiles_with_payload(b""))
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "TIFF"])
def test_an_output_profile_has_only_color_data(location, format):
    profile = make_profiles_with_payload(
        encode_image(make_portrait(8, 8), "JPEG", comment="SECRET")
    )[location]
    data = encode_image(make_portrait(), format, icc_profile=profile)
    result = PROTECTOR.protect_file(data)
    assert "describes no color" in result.report.notes[0]
    for output in (decode_image(result.data), PROTECTOR.protect(load_image(data))):
        assert b"SECRET" not in (output_profile := output.info["icc_profile"])
        assert parse_profile_tags(output_profile).items() <= parse_profile_tags(SRGB).items()
        assert parse_profile_tags(output_profile).keys() >= {b"rXYZ", b"rTRC", b"wtpt"}


def test_a_gap_inside_a_color_table_is_emptied():
    curves = b"curv" + bytes(8)
    table = b"mAB \0\0\0\0\3\3\0\0" + (40).to_bytes(4) + bytes(16) + b"SECRET!!" + curves * 3
    clean = profiles.sanitize_profile(make_profile(parse_profile_tags(SRGB) | {b"A2B0": table}))
    assert parse_profile_tags(clean)[b"A2B0"] == table.replace(b"SECRET!!", bytes(8))
    assert ImageCms.getProfileDescription(ImageCms.core.profile_frombytes(clean))


@pytest.mark.parametrize(
    ("offset", "shown"), [((0, 0), (16, 12, 48, 36)), ((-16, 12), (0, 24, 32, 48))]
)
def test_an_avifs_crop_is_applied(offset, shown):
    whole = encode_image(make_portrait(), "AVIF", quality=95)
    data = crop_avif(whole, 32, 24, *offset)
    cleaned = FakeProtector(output_format="PNG").clean_file(data)
    assert not compute_difference(decode_image(cleaned.data), decode_image(whole).crop(shown)).any()
    assert "cropped away" in cleaned.notes[0] and PROTECTOR.survey(data).width == 32
    assert PROTECTOR.protect(decode_image(data)).size == (32, 24)


def make_gps_photo():
    exif = Image.Exif()
    exif[0x8825] = {1: "N", 2: (51.0, 30.0, 0.0), 27: b"SECRET"}
    return exif


JPEG, PNG = encode_image(make_portrait(), "JPEG"), encode_image(make_portrait(), "PNG")
VIDEO = b"\0\0\0\x14ftypisom" + bytes(99)
C2PA_BOX = b"\0\0\0\x18uuid" + bytes.fromhex("d8fec3d61b0e483c92975828877ec481")


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (
            insert_jpeg_segment(JPEG, 0xEB, b"JP\0\1\0\0\0\1\0\0\0\x26jumb\0\0\0\x1ejumdc2pa"),
            "C2PA",
        ),
        (PNG[:33] + make_png_chunk(b"caBX", b"jumb") + PNG[33:], "C2PA"),
        (encode_image(make_portrait(), "AVIF") + C2PA_BOX, "C2PA"),
        (encode_image(make_portrait(), "TIFF", tiffinfo={52545: b"jumb"}), "C2PA"),
        (
            encode_image(make_portrait(), "MPO", save_all=True, append_images=[make_portrait()]),
            "further images",
        ),
        (JPEG + JPEG, "further images"),
        (JPEG + VIDEO, "motion video"),
        (encode_image(make_portrait(), "AVIF") + VIDEO, "motion video"),
        (PNG + b"a zip file", "after the end"),
        *(
            (encode_image(make_portrait(), f, exif=make_gps_photo()), "location")
            for f in ["JPEG", "PNG", "WEBP"]
        ),
        (encode_image(make_portrait(), "GIF", comment="text"), "other metadata"),
        (encode_image(make_portrait(), "JPEG", icc_profile=SRGB[:200]), "profile that is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_notes_name_what_was_dropped(data, named):
    assert named in PROTECTOR.protect_file(data).report.notes[0]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP"])
def test_a_plain_file_gets_no_note(format):
    assert PROTECTOR.protect_file(encode_image(make_portrait(), format)).report.notes == ()


class SkippingHook:
    def should_protect(self, upload):
        return Skip("opted out")


def test_a_skipped_photo_can_be_cleaned_sized_and_converted(recorder):
    protector = FakeProtector(max_side=32, output_format="PNG", hooks=[SkippingHook(), recorder])
    data = encode_image(make_portrait(), "JPEG", exif=make_gps_photo())
    with pytest.raises(Skipped):
        protector.protect(data)
    whole, (square,) = protector.clean_file(data), protector.clean_sizes(data, [Size(9, 9, True)])
    assert np.array_equal(
        decode_image(whole.data), decode_image(data).resize((32, 24), Image.Resampling.LANCZOS)
    )
    assert (whole.content_type, decode_image(square.data).size) == ("image/png", (9, 9))
    assert b"SECRET" not in whole.data and "location" in whole.notes[0]
    with pytest.raises(ImageTooLarge):
        protector.replace(max_pixels=9).clean_file(data)
    assert recorder.event_names == ["skipped", "error"]
