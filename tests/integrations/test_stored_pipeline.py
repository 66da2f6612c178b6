"""Markers, outcomes, removal records, receipts and manifests, as released versions wrote them."""

import json
import os
import shutil
from dataclasses import asdict
from datetime import datetime

import pytest

from atfs_sdk import Size
from atfs_sdk.integrations.backfill.jobs import Row
from atfs_sdk.integrations.directory.job import DirectoryJob
from atfs_sdk.integrations.gate import Gate
from atfs_sdk.integrations.s3 import S3Handler
from atfs_sdk.integrations.s3.marker import Marker
from atfs_sdk.testing import FakeProtector
from tests.support import ROOT

STORED = ROOT / "tests" / "stored" / "pipeline-1"
STORED_2 = STORED.with_name("pipeline-2")
METADATA = json.loads((STORED / "marker.json").read_text())


def test_a_marker_keeps_its_signature():
    marker = Marker.from_head({"Metadata": METADATA})
    assert marker.is_signed(Gate(FakeProtector(), secret="stored").keys)
    assert not marker.is_signed(Gate(FakeProtector(), secret="other").keys)


def test_a_marked_output_is_recognized_and_gives_the_stored_outcome(aws):
    fake, bucket = FakeProtector(), {"Bucket": "stored-1"}
    aws.s3.create_bucket(**bucket)
    aws.s3.put_object(**bucket, Key="a.png", Body=(STORED / "upload.png").read_bytes())
    output = (STORED / "output.png").read_bytes()
    aws.s3.put_object(**bucket, Key="out/a.png", Body=output, Metadata=METADATA)
    outcome = S3Handler(fake, "s3://stored-1/out/", aws.s3).protect_object("stored-1", "a.png")
    stored = json.loads((STORED / "outcome.json").read_text()) | {"reason": "already protected"}
    assert stored.items() <= outcome.as_dict().items() and not fake.calls
    handler = S3Handler(fake, "s3://stored-1/out/", aws.s3)
    assert handler.remove("stored-1", "a.png").removed_keys == ["out/a.png"]


def test_a_receipt_is_honored_after_its_directories_move(tmp_path):
    shutil.copytree(STORED / "folder", tmp_path / "out")
    (tmp_path / "in").mkdir()
    os.utime(shutil.copy(STORED / "upload.png", tmp_path / "in/a.png"), (1_700_000_000,) * 2)
    for redo, status in [(False, "done"), (True, "protected"), (True, "done")]:
        gate = Gate(FakeProtector(max_side=4))
        job = DirectoryJob(gate, [tmp_path / "in"], tmp_path / "out", redo_outdated=redo)
        job.prepare()
        (row,) = map(job.run, job.list_tasks())
        assert (row.status, row.output) == (status, str(tmp_path / "out" / "a.png"))


def load_json(name):
    return json.loads((STORED_2 / name).read_text())


def test_version_2_markers_are_signed_and_give_the_stored_outcome(aws):
    fake, bucket = FakeProtector(), {"Bucket": "stored-2"}
    aws.s3.create_bucket(**bucket)
    details = {"Metadata": {"user": "7"}, "Tagging": "album=1", "ContentType": "image/png"}
    aws.s3.put_object(**bucket, Key="a.png", Body=(STORED_2 / "upload.png").read_bytes(), **details)
    for key, metadata in load_json("markers.json").items():
        assert Marker.from_head({"Metadata": metadata}).is_signed(Gate(fake, secret="stored").keys)
        body = (STORED_2 / "objects" / key.removeprefix("out/")).read_bytes()
        aws.s3.put_object(**bucket, Key=key, Body=body, Metadata=metadata)
    sizes = [None, Size(16, 16, crop=True, format="WEBP")]
    handler = S3Handler(fake, "s3://stored-2/out/", aws.s3, sizes=sizes)
    expected = load_json("outcome.json") | {"reason": "already protected"}
    assert expected.items() <= handler.protect_object("stored-2", "a.png").as_dict().items()
    assert not fake.calls
    assert handler.remove("stored-2", "a.png").removed_keys == expected["output_keys"]


def test_a_version_1_removal_record_still_blocks_its_upload(aws):
    def set_upload_time(parsed, **_):
        parsed["LastModified"] = datetime.fromisoformat(removal["upload_time"])

    removal, bucket = load_json("removal.json"), {"Bucket": "stored-2"}
    aws.s3.create_bucket(**bucket)
    aws.s3.put_object(**bucket, Key="removed.png", Body=(STORED_2 / "upload.png").read_bytes())
    aws.s3.put_object(**bucket, Key=removal["record_key"], Body=b"")
    aws.s3.meta.events.register("after-call.s3.HeadObject", set_upload_time)
    handler = S3Handler(FakeProtector(), "s3://stored-2/out/", aws.s3)
    assert handler.protect_object("stored-2", "removed.png").status == "removed"
    aws.s3.meta.events.unregister("after-call.s3.HeadObject", set_upload_time)
    assert handler.protect_object("stored-2", "removed.png").status == "removed"  # migrated


def test_version_2_receipts_are_honored_and_their_outputs_can_be_redone(tmp_path):
    shutil.copytree(STORED_2, tmp_path, dirs_exist_ok=True)
    outputs = {"a.png": "a.png", "album/b.gif": "album/b.gif.png"}
    for redo, status in [(False, "done"), (True, "protected"), (True, "done")]:
        gate = Gate(FakeProtector())
        job = DirectoryJob(gate, [tmp_path / "in"], tmp_path / "out", redo_outdated=redo)
        job.prepare()
        rows = {task.name: job.run(task) for task in job.list_tasks()}
        for name, output in outputs.items():
            row, path = rows[name], tmp_path / "out" / output
            assert (row.status, row.output) == (status, str(path))
            assert (path.read_bytes() == (STORED_2 / "out" / output).read_bytes()) != redo


@pytest.mark.parametrize("directory", [STORED, STORED_2], ids=["1", "2"])
def test_a_manifest_opens(directory):
    lines = list(map(json.loads, (directory / "manifest.jsonl").read_text().splitlines()))
    rows = [Row(**line) for line in lines]
    assert [row.status for row in rows[:2]] == ["protected", "other"]
    assert all(line.items() <= asdict(row).items() for line, row in zip(lines, rows, strict=True))
