import io
import logging
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from atfs_sdk import (
    BadImage,
    ConfigurationError,
    ImageTooLarge,
    NotAPhoto,
    Overloaded,
    ProtectionFailed,
    Size,
    Skip,
    Upload,
)
from atfs_sdk.integrations.gate import Cleaned, Gate, Unchanged
from atfs_sdk.integrations.logs import LoggingHook
from atfs_sdk.integrations.originals import Originals, compute_original_name
from atfs_sdk.integrations.seals.signing import append_seal, derive_key, read_seal
from atfs_sdk.integrations.seals.terms import SealTerms
from atfs_sdk.testing import FakeProtector
from tests.support import (
    ROOT,
    decode_image,
    encode_image,
    is_flipped_once,
    make_portrait,
    run_python,
    wait_until,
)

STORED = ROOT / "tests" / "stored"


class OptOut:
    def should_protect(self, upload):
        return Skip("no")


def process_upload(gate, data, name="a"):
    return gate.process_upload(io.BytesIO(data), Upload(name))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "GIF", "TIFF", "BMP"])
def test_an_output_is_recognized_by_its_seal_and_decodes_as_before(format):
    fake, data = FakeProtector(), encode_image(make_portrait().convert("L"), format)
    first = process_upload(Gate(fake, secret="old"), data)
    again = process_upload(Gate(fake, secret=["new", "old"]), first.data)
    assert (again.data, again.report, len(fake.calls)) == (first.data, None, 1)
    assert decode_image(first.data).tobytes() == decode_image(fake.protect(data)).tobytes()
    assert process_upload(Gate(fake, secret="other"), first.data).report is not None


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "GIF", "BMP"])
def test_no_byte_of_a_sealed_file_can_be_changed_added_or_transplanted(format):
    key = derive_key("secret")
    data = append_seal(encode_image(make_portrait(4, 4), format), format, key, SealTerms(5, 80))
    forged = [
        data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :]
        for offset in range(len(data))
    ]
    forged += [
        data + b"x",
        data + data[-100:],
        data[:-1],
        encode_image(make_portrait(), format) + data[-100:],
    ]
    assert read_seal(io.BytesIO(data), format, [key]) == SealTerms(5, 80)
    assert not any(read_seal(io.BytesIO(item), format, [key]) for item in forged)


@pytest.mark.parametrize(
    ("name", "expected"), [("a.PNG", "a.PNG"), ("a.html", "a.html.png"), ("", "upload.png")]
)
def test_content_decides_the_name_and_type(png, name, expected):
    actual = process_upload(Gate(FakeProtector()), png, name)
    assert (actual.name, actual.content_type) == (expected, "image/png") and is_flipped_once(
        png, actual.data
    )


def test_other_files_pass_or_are_refused_and_are_reported(recorder):
    fake = FakeProtector(hooks=[recorder])
    assert process_upload(Gate(fake), b"%PDF-1.7", "a.pdf") == Unchanged("not a photo")
    with pytest.raises(NotAPhoto):
        process_upload(Gate(fake, other_files="refuse"), b"%PDF-1.7")
    assert recorder.event_names == ["skipped", "error"]


@pytest.mark.parametrize(
    ("data", "name", "content_type"),
    [
        *(
            (encode_image(make_portrait(), format), "a", None)
            for format in ("TGA", "PCX", "SGI", "DDS", "DIB")
        ),
        (b"\xef\xbb\xbf" + encode_image(make_portrait(), "JPEG"), "a", None),
        (b"junk", "me.JPG", None),
        (b"junk", "a", "image/png"),
    ],
    ids=lambda value: str(value)[:9],
)
def test_whatever_suggests_an_image_never_passes_as_another_file(data, name, content_type):
    with pytest.raises(BadImage):
        Gate(FakeProtector()).process_upload(io.BytesIO(data), Upload(name), content_type)


def test_a_skip_omits_the_perturbation_and_nothing_else(recorder):
    exif = Image.Exif()
    exif[0x8825] = {1: "N", 2: (51.0, 30.0, 0.0)}
    data = encode_image(make_portrait(), "TIFF"), encode_image(make_portrait(), "JPEG", exif=exif)
    gate = Gate(FakeProtector(max_side=32, output_format="PNG", hooks=[OptOut(), recorder]))
    for upload in data:
        actual = process_upload(gate, upload)
        assert isinstance(actual, Cleaned) and (actual.name, actual.reason) == ("a.png", "no")
        expected = decode_image(upload).resize((32, 24), Image.Resampling.LANCZOS)
        assert decode_image(actual.data).tobytes() == expected.tobytes()
        assert not decode_image(actual.data).getexif() and b"atfs-seal" not in actual.data
    assert recorder.event_names == ["skipped"] * 2
    with pytest.raises(BadImage):
        process_upload(gate, data[1][:300])


def test_several_sizes_come_from_one_call_and_each_is_sealed(png):
    fake = FakeProtector()
    gate = Gate(fake)
    outputs = gate.protect_sizes(png, [None, 32, Size(8, 8, crop=True, format="webp")])
    assert [decode_image(item.data).size for item in outputs] == [(64, 48), (32, 24), (8, 8)]
    assert [item.name for item in outputs] == ["upload.png", "upload.png", "upload.webp"]
    assert (
        all(process_upload(gate, item.data).data == item.data for item in outputs)
        and len(fake.calls) == 1
    )
    whole, large, small = gate.protect_sizes(outputs[0].data, [None, 99, 16])
    assert whole.data == large.data == outputs[0].data and decode_image(small.data).size == (16, 12)
    with pytest.raises(NotAPhoto):
        gate.protect_sizes(b"text", [9])


def test_a_direct_result_can_be_sealed_with_the_environments_secret(png, monkeypatch):
    fake = FakeProtector()
    assert not Gate(fake).has_secret
    monkeypatch.setenv("ATFS_SECRET", "shared")
    data = Gate(fake).seal(fake.protect_file(png))
    assert process_upload(Gate(fake, secret="shared"), data).report is None
    assert process_upload(Gate(fake, secret="shared", seals=False), data).data == fake.protect(data)
    with pytest.raises(ConfigurationError):
        Gate(fake).seal(fake.clean_file(png))


@pytest.mark.parametrize(
    ("settings", "is_redone"),
    [
        ({"max_side": 63}, True),
        ({"output_format": "png"}, True),
        ({"epsilon": 7 / 255}, True),
        ({"quality": 95}, True),
        ({"mark_no_ai_training": True}, True),
        ({"max_side": 64, "output_format": "jpg", "epsilon": 5 / 255}, False),
    ],
)
def test_a_seal_exempts_no_photo_from_the_settings(jpeg, settings, is_redone):
    gate = Gate(FakeProtector(**settings))
    actual = process_upload(gate, process_upload(Gate(FakeProtector()), jpeg).data)
    assert (actual.report is not None) == is_redone
    assert process_upload(gate, actual.data).report is None


def test_a_seal_exempts_no_photo_from_hooks_or_limits(png):
    class RefusingHook:
        def should_protect(self, upload):
            raise BadImage("banned")

    data = process_upload(Gate(FakeProtector()), png).data
    for settings in ({"hooks": [RefusingHook()]}, {"max_pixels": 99}, {"max_bytes": 99}):
        with pytest.raises(BadImage):
            process_upload(Gate(FakeProtector(**settings)), data)
    assert b"atfs-seal" not in process_upload(Gate(FakeProtector(hooks=[OptOut()])), data).data


@pytest.mark.parametrize("name", ["jpg", "png", "webp", "avif", "gif", "tiff", "bmp"])
def test_a_version_1_seal_counts_as_the_default_epsilon(name):
    data = (STORED / "seal-1" / f"photo.{name}").read_bytes()
    assert process_upload(Gate(FakeProtector(), secret="stored"), data).data == data
    assert process_upload(Gate(FakeProtector(epsilon=7 / 255), secret="stored"), data).report
    assert process_upload(Gate(FakeProtector(), secret="other"), data).report


def test_an_original_stored_with_a_version_1_seal_is_found_and_never_deleted(tmp_path):
    shutil.copytree(STORED / "originals-1", tmp_path, dirs_exist_ok=True)
    photo, originals = (STORED / "seal-1" / "photo.png").read_bytes(), Originals(tmp_path)
    assert not originals.delete(photo) and is_flipped_once(originals.read(photo), photo)


def test_the_original_is_kept_privately_or_the_upload_fails(png, tmp_path):
    protected = process_upload(Gate(FakeProtector(), originals=tmp_path), png).data
    (original_path,) = tmp_path.iterdir()
    assert (original_path.name, original_path.read_bytes()) == (
        compute_original_name(protected),
        png,
    )
    assert original_path.stat().st_mode & 0o077 == 0
    with pytest.raises(ProtectionFailed, match="could not be stored"):
        process_upload(Gate(FakeProtector(), originals=original_path), png)


@pytest.mark.parametrize("hooks", [[], [OptOut()]])
def test_each_upload_has_its_own_original(jpeg, tmp_path, hooks):
    gate, uploads = (
        Gate(FakeProtector(hooks=hooks), originals=tmp_path),
        [jpeg, jpeg, jpeg + b"mp4"],
    )
    photos = [process_upload(gate, data).data for data in uploads]
    assert [gate.originals.read(photo) for photo in photos] == uploads
    assert gate.originals.delete(photos[0])
    assert [gate.originals.read(photo) for photo in photos] == [None, *uploads[1:]]


def test_reuploading_another_users_photo_does_not_expose_its_original(png, tmp_path):
    gate = Gate(FakeProtector(), originals=tmp_path)
    first_output = process_upload(gate, png).data
    second_output = process_upload(gate, first_output).data
    assert (
        is_flipped_once(png, second_output) and process_upload(gate, second_output).report is None
    )
    assert gate.originals.read(second_output) is None and not gate.originals.delete(second_output)
    assert gate.originals.read(first_output) == png


def test_a_request_is_refused_for_its_number_of_photos_or_their_cost(png):
    def check(photos, **limits):
        files = [*photos, *[b"text"] * 200]
        Gate(fake, **limits).check_request((io.BytesIO(item), Upload(), None) for item in files)

    fake, large = FakeProtector(), encode_image(Image.new("L", (4000, 3000)), "JPEG")
    check([png] * 20)
    with pytest.raises(ImageTooLarge, match="at most 100"):
        check([png] * 300)
    with pytest.raises(ImageTooLarge, match="exceeds max_request_seconds"):
        check([large] * 3, max_request_seconds=2)
    assert not fake.calls


def test_a_low_max_request_seconds_applies_to_one_photo_and_its_sizes():
    gate, photo = (
        Gate(FakeProtector(), max_request_seconds=1),
        encode_image(make_portrait(400, 400), "JPEG"),
    )
    assert gate.protect_sizes(photo, [None])[0].report
    with pytest.raises(ImageTooLarge, match="exceeds max_request_seconds"):
        gate.protect_sizes(photo, [400] * 16)


def test_work_in_flight_is_bounded_across_gates(png, recorder):
    release = threading.Event()

    class BlockingHook:
        def should_protect(self, upload):
            release.wait(60)

    fake = FakeProtector(hooks=[BlockingHook(), recorder])
    with ThreadPoolExecutor(5) as pool:
        futures = [
            pool.submit(process_upload, Gate(fake, max_in_flight=1, max_waiting=2), png)
            for _ in range(5)
        ]
        wait_until(lambda: sum(future.done() for future in futures) == 2 and fake.calls)
        assert len(fake.calls) == 1
        release.set()
    assert sum(isinstance(future.exception(), Overloaded) for future in futures) == 2
    assert sorted(recorder.event_names) == ["error"] * 2 + ["protected"] * 3


def test_a_name_cannot_forge_a_log_line(png, caplog):
    caplog.set_level(logging.INFO, "atfs_sdk")
    gate = Gate(FakeProtector(hooks=[LoggingHook()]))
    process_upload(gate, png, "a\nforged"), process_upload(gate, b"text", "b\n")
    with pytest.raises(BadImage):
        process_upload(gate, png[:99], "c\n")
    assert [line.split()[0] for line in caplog.messages] == ["Protected", "Skipped", "Refused"]
    assert "\n" not in "".join(caplog.messages)


@pytest.mark.parametrize(
    "options",
    [
        {"secret": ""},
        {"other_files": "drop"},
        {"originals": 3},
        {"seals": "false"},
        {"max_request_photos": True},
        {"max_in_flight": 0},
        {"protector": FakeProtector},
    ],
)
def test_invalid_options_are_refused(options):
    with pytest.raises(ConfigurationError):
        Gate(**options)


def test_a_missing_extra_is_named():
    code = """
import importlib, sys, atfs_sdk
packages = {"s3": "boto3", "prometheus": "prometheus_client"}
for extra in ["flask", "fastapi", "django", *packages]:
    sys.modules[packages.get(extra, extra)] = None
    try:
        importlib.import_module(f"atfs_sdk.integrations.{extra}")
    except atfs_sdk.ConfigurationError as error:
        print(f"`{extra}` extra" in str(error))"""
    assert run_python(code).split() == ["True"] * 5
