"""Every output says how it was protected, and only a seal vouches for that."""

import io
import json
from dataclasses import asdict
from importlib import metadata

import pytest
from click.testing import CliRunner

import atfs_sdk
from atfs_sdk import BadImage, ConfigurationError, Protector, inspect_file
from atfs_sdk.cli import main
from atfs_sdk.integrations.gate import Gate
from atfs_sdk.photos.markers import append_marker
from atfs_sdk.testing import FakeProtector
from tests.support import decode_image, encode_image, make_portrait

FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "GIF", "TIFF", "BMP"]
PROTECTOR = Protector(preset="fast", device="cpu")
RECORD_V1 = b"atfs-record-1:0.1.0:strong:0123456789abcdef:12"


def make_upload(format, **options):
    return encode_image(make_portrait().convert("L"), format, **options)


def protect_and_seal(data, protector=PROTECTOR):
    return Gate(protector, secret="secret").protect_sizes(data, [None])[0].data


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_carries_the_record(format):
    upload = make_upload(format)
    result = PROTECTOR.protect_file(upload)
    assert asdict(inspect_file(result.data)) == {
        "format": format,
        "sdk_version": metadata.version("atfs-sdk"),
        "preset": "fast",
        "fingerprint": result.report.fingerprint,
        "epsilon": 6 / 255,
        "levels": 6,
        "sealed": False,
        "seal": "absent",
    }
    assert inspect_file(upload) is inspect_file(PROTECTOR.clean_file(upload).data) is None


@pytest.mark.parametrize("format", FORMATS)
def test_embed_record_false_changes_neither_pixels_nor_fingerprint(format):
    upload = make_upload(format)
    with_record = PROTECTOR.protect_file(upload)
    without_record = PROTECTOR.replace(embed_record=False).protect_file(upload)
    assert b"atfs" not in without_record.data and inspect_file(without_record.data) is None
    assert with_record.report.fingerprint == without_record.report.fingerprint
    assert decode_image(with_record.data).tobytes() == decode_image(without_record.data).tobytes()
    assert len(with_record.data) - len(without_record.data) < 80


@pytest.mark.parametrize("format", FORMATS)
def test_a_seal_authenticates_the_record(format, monkeypatch):
    data = protect_and_seal(make_upload(format))
    assert inspect_file(data).seal == "unchecked"
    assert inspect_file(data, secret="other").seal == "invalid"
    assert inspect_file(data, secret=["other", "secret"]).sealed
    monkeypatch.setenv("ATFS_SECRET", "secret")
    assert (inspect_file(data).seal, inspect_file(data).preset) == ("valid", "fast")
    assert not inspect_file(data.replace(b":fast:", b":best:", 1)).sealed


@pytest.mark.parametrize("format", FORMATS)
def test_an_uploaders_text_cannot_forge_the_record(format):
    exif = make_portrait().getexif()
    exif[0x8298] = RECORD_V1.decode()
    upload = make_upload(format, exif=exif)
    data = protect_and_seal(upload, PROTECTOR.replace(embed_record=False))
    inspection = inspect_file(data, secret="secret")
    assert (inspection.sealed, inspection.preset, inspection.levels) == (True, None, 6)


@pytest.mark.parametrize("format", FORMATS)
def test_an_unsigned_record_is_reported_and_exempts_nothing(format):
    upload = append_marker(make_upload(format), format, RECORD_V1)
    inspection = inspect_file(upload, secret="secret")
    assert (inspection.preset, inspection.levels, inspection.sealed) == ("strong", 12, False)
    (output,) = Gate(PROTECTOR, secret="secret").protect_sizes(upload, [None])
    assert output.report.largest_change and RECORD_V1 not in output.data
    assert any("already protected" in note for note in output.report.notes)


def test_protecting_an_output_again_is_reported(png):
    first = PROTECTOR.protect_file(png)
    assert first.report.notes == ()
    sealed_only = protect_and_seal(png, PROTECTOR.replace(embed_record=False))
    for source in (
        first.data,
        decode_image(first.data),
        PROTECTOR.protect(make_portrait()),
        sealed_only,
    ):
        for result in PROTECTOR.protect_sizes(source, [64, 32]):
            assert "already protected" in "".join(result.report.notes)
    assert "already protected" not in "".join(PROTECTOR.clean_file(first.data).notes)


def test_inspect_file_takes_every_input_type(png, tmp_path):
    data, path = FakeProtector().protect(png), tmp_path / "output.png"
    path.write_bytes(data)
    stream = io.BytesIO(data)
    stream.seek(9)
    for source in (bytearray(data), path, str(path), stream):
        assert inspect_file(source) == inspect_file(data)
    assert stream.tell() == 9 and inspect_file(data).sdk_version == atfs_sdk.__version__
    assert inspect_file(b"") is inspect_file(RECORD_V1) is None
    for source in (tmp_path / "absent.png", make_portrait(), io.StringIO("text")):
        with pytest.raises(BadImage):
            inspect_file(source)
    with pytest.raises(ConfigurationError, match="secret"):
        inspect_file(data, secret="")


def test_the_inspect_command(png):
    def run_inspect(data, *arguments):
        result = CliRunner().invoke(main, ["inspect", "-", *arguments], input=data)
        return result.exit_code, result.stdout

    data = protect_and_seal(png)
    exit_code, output = run_inspect(data, "--json", "--secret", "secret")
    assert exit_code == 0 and json.loads(output) == asdict(inspect_file(data, secret="secret"))
    exit_code, output = run_inspect(data)
    assert exit_code == 0 and "6/255" in output and "not checked" in output
    assert run_inspect(png, "--json") == (1, "null\n")
    assert run_inspect(png) == (1, "No record and no seal.\n")
