import importlib.util
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from atfs_sdk import Skip
from atfs_sdk.cli import main
from atfs_sdk.integrations.backfill.bucket import BucketJob
from atfs_sdk.integrations.backfill.local import run_in_processes
from atfs_sdk.integrations.backfill.local_ray import connect_to_ray
from atfs_sdk.integrations.directory.job import DirectoryJob
from atfs_sdk.integrations.gate import Gate
from atfs_sdk.integrations.s3 import S3Handler
from atfs_sdk.integrations.s3.bucket import Location
from atfs_sdk.testing import FakeProtector
from tests.support import ROOT, decode_image, is_flipped_once


def run_backfill(tmp_path, *arguments, without_ray=True):
    """Run the command in a subprocess. Returns its exit code, output and manifest's statuses."""
    manifest, environment = tmp_path / "manifest.jsonl", os.environ | {"TRACES": str(tmp_path)}
    environment["RAY_worker_niceness"] = "0"  # At Ray's default of 15, other tests starve it.
    if without_ray:
        (tmp_path / "ray.py").write_text("raise ModuleNotFoundError(name='ray')")
        environment["PYTHONPATH"] = os.pathsep.join([str(tmp_path), str(ROOT)])
    command = [sys.executable, "-m", "atfs_sdk", "backfill", *arguments, "--manifest", manifest]
    command += ["--protector", "tests.integrations.protectors:SCRIPTED"]
    result = subprocess.run(
        command, cwd=ROOT, env=environment, timeout=600, stdout=subprocess.PIPE, text=True
    )
    rows = map(json.loads, manifest.read_text().splitlines() if manifest.exists() else [])
    return result.returncode, result.stdout, {row["source"]: row["status"] for row in rows}


def run_job(job):
    return [job.run(task).status for task in job.list_tasks()]


@pytest.mark.parametrize(
    "options", [["--workers", "2"], ["--workers", "1", "--address", "local"]], ids=["local", "ray"]
)
def test_a_directory_survives_bad_files_and_killed_workers(tmp_path, png, options):
    (source := tmp_path / "in").mkdir()
    files = {
        "a.png": (png, "protected"),
        "cut.png": (png[:99], "refused"),
        "deadly.png": (png, "failed"),
        os.fsdecode(b"notes\xff"): (b"text", "other"),
        "once.png": (png, "protected"),
    }
    for name, (data, _) in files.items():
        (source / name).write_bytes(data)
    arguments = [source, "-o", tmp_path / "out", *options]
    code, _, statuses = run_backfill(tmp_path, *arguments, without_ray="local" not in options)
    assert (code, statuses) == (1, {name: status for name, (_, status) in files.items()})
    outputs = (tmp_path / "out").glob("*.png")
    assert [is_flipped_once(png, path.read_bytes()) for path in outputs] == [True] * 2


def test_a_bucket_resumes_and_exits_with_0_once_all_is_protected(aws, tmp_path, png):
    S3Handler(FakeProtector(), aws.output, aws.s3)(aws.put("a", png))
    aws.put("b", png), aws.put("directory/", b"")
    arguments = [f"s3://{aws.bucket}", "-o", aws.output, "--workers", "1"]
    plan = f"write '{aws.output}b'\n1 done, 1 other, 1 pending\n"
    assert run_backfill(tmp_path, *arguments, "--dry-run") == (1, plan, {})
    assert aws.keys("out/") == ["out/a"]
    code, _, statuses = run_backfill(tmp_path, *arguments)
    assert (code, statuses) == (0, {"a": "done", "b": "protected", "directory/": "other"})
    assert is_flipped_once(png, aws.get("out/b"))


def test_a_new_object_takes_seven_requests(aws, png):
    def list_requests(key, **options):
        aws.put(key, png, **options)
        operations.clear()
        assert job.run(key).status == "protected"
        return list(operations)

    operations, job = [], BucketJob(aws.handler(FakeProtector()), Location(aws.bucket, "in/"))
    aws.s3.meta.events.register("before-call.s3", lambda model, **_: operations.append(model.name))
    list_requests("in/first")  # This also registers the fingerprint.
    check = ["HeadObject", "ListObjectsV2"]  # the upload, and the removal records
    assert list_requests("in/a") == ["ListObjectsV2", *check, "GetObject", "PutObject", *check]
    assert list_requests("in/b", Tagging="a=b").count("GetObjectTagging") == 2
    assert job.run("in/b").status == "done"


def test_outputs_are_found_among_many_keys_with_the_same_prefix(aws, png, monkeypatch):
    monkeypatch.setattr("atfs_sdk.integrations.s3.output_store._MAX_LISTED_KEYS", 2)
    handler = aws.handler(FakeProtector(), sizes=[None, 16])
    for key in ("1", "1-a", "1/a"):
        handler(aws.put(key, png))
    assert handler.remove(aws.bucket, "1").removed_keys == ["out/1", "out/1.16x16.png"]


def test_tasks_are_consumed_lazily_and_spread_over_processes(tmp_path):
    def run(task):
        (tmp_path / str(os.getpid())).touch()
        while len(list(tmp_path.iterdir())) < 2:
            time.sleep(0.05)
        return task

    tasks = iter(range(1000))
    rows = run_in_processes(SimpleNamespace(run=run), tasks, 2)
    assert next(rows) in range(4) and next(tasks) == 4
    rows.close()


def test_a_missing_bucket_is_a_usage_error(aws, tmp_path):
    arguments = ["s3://missing", "-o", aws.output, "--manifest", str(tmp_path / "manifest")]
    result = CliRunner().invoke(main, ["backfill", *arguments])
    assert result.exit_code == 2 and "Cannot list s3://missing/" in result.output


@pytest.fixture
def create_jobs(aws, tmp_path, png):
    """A factory of a directory job and a bucket job, each with the one input `in/a.png`."""
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.png").write_bytes(png)
    aws.put("in/a.png", png)

    def create(protector, redo, dry_run=False):
        paths = [tmp_path / "in"], tmp_path / "out"
        yield DirectoryJob(Gate(protector), *paths, redo_outdated=redo, dry_run=dry_run)
        handler = S3Handler(protector, aws.output, aws.s3, redo_outdated=redo)
        yield BucketJob(handler, Location(aws.bucket, "in/"), dry_run=dry_run)

    return create


def test_outdated_outputs_are_redone_from_their_originals(aws, tmp_path, png, create_jobs):
    old, new = FakeProtector(max_side=32), FakeProtector()
    for protector, redo, status in [
        (old, False, "protected"),
        (new, False, "done"),
        (new, True, "protected"),
        (new, True, "done"),
    ]:
        assert [run_job(job) for job in create_jobs(protector, redo)] == [[status]] * 2
    for data in (aws.get("out/in/a.png"), (tmp_path / "out" / "a.png").read_bytes()):
        assert decode_image(data).width == 64 and is_flipped_once(png, data)


def test_outputs_whose_original_is_gone_are_reported(aws, tmp_path, create_jobs):
    old, new = FakeProtector(max_side=32), FakeProtector()
    for job in create_jobs(old, False):
        assert run_job(job) == ["protected"] and not list(job.find_orphans())
    (tmp_path / "in" / "a.png").unlink(), aws.delete("in/a.png")
    for protector, dry_run, state in [(old, True, "current"), (new, False, "outdated")]:
        for job in create_jobs(protector, True, dry_run):
            (row,) = job.find_orphans()
            assert row.source.endswith("in/a.png") and f"a.png is {state}" in row.reason
    assert not any(list(job.find_orphans()) for job in create_jobs(old, True))


@pytest.mark.parametrize(("prefix", "count"), [("", 4), ("in/", 4), ("in/x/", 2), ("other/", 0)])
def test_orphans_are_found_through_sizes_and_a_stripped_prefix(aws, png, prefix, count):
    options = {"strip_prefix": "in/", "sizes": [None, 16], "delete_originals": True}
    handler = aws.handler(FakeProtector(), **options)
    handler(aws.put("in/a.b.png", png)), handler(aws.put("in/x/c", png))
    rows = list(BucketJob(handler, Location(aws.bucket, prefix), dry_run=True).find_orphans())
    assert len(rows) == count and {row.source for row in rows} <= {"in/a.b.png", "in/x/c"}


def test_what_a_web_adapter_protected_is_not_protected_again(tmp_path, png):
    fake = FakeProtector()
    (tmp_path / "0").mkdir()
    (tmp_path / "0" / "a.png").write_bytes(png)
    for source, output in ["01", "12"]:
        run_job(DirectoryJob(Gate(fake, secret="key"), [tmp_path / source], tmp_path / output))
    assert is_flipped_once(png, (tmp_path / "2" / "a.png").read_bytes()) and len(fake.calls) == 1


def test_a_skipped_photo_is_cleaned_and_is_protected_once_the_hook_allows(tmp_path, png):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.png").write_bytes(png)
    skip = SimpleNamespace(should_protect=lambda _: Skip("not a photo of a person"))
    for hooks, status in [([skip], "skipped"), ([skip], "skipped"), ([], "protected")]:
        job = DirectoryJob(Gate(FakeProtector(hooks=hooks)), [tmp_path / "in"], tmp_path / "out")
        assert run_job(job) == [status]
        assert is_flipped_once(png, (tmp_path / "out/a.png").read_bytes()) == (not hooks)


def test_a_backfill_writes_sizes_and_republishes_nothing(aws, png):
    handler, source = aws.handler(FakeProtector(), sizes=[16, 32]), Location(aws.bucket, "")
    aws.put("a", png), aws.put("b", png)
    handler.remove(aws.bucket, "b")
    dry_run = BucketJob(handler, source, dry_run=True)
    assert run_job(dry_run) == ["pending", "removed"]
    assert run_job(BucketJob(handler, source)) == ["protected", "removed"]
    assert (
        dry_run.run("a").outputs == aws.list_public_keys() == ["out/a.16x16.png", "out/a.32x32.png"]
    )


def test_a_local_ray_starts_with_the_file_that_keeps_it_off_the_network(monkeypatch):
    """No Ray starts here. If Ray stops reading this file, `local_ray.py` needs another way."""

    def init(address, runtime_env, **_):
        assert (Path.home() / name).is_file() and os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
        calls.append((address, runtime_env["env_vars"]["HOME"]))

    name, calls, before = "ray_bootstrap_config.yaml", [], dict(os.environ)
    (package,) = importlib.util.find_spec("ray").submodule_search_locations
    reader = Path(package, "dashboard/modules/usage_stats/usage_stats_head.py")
    assert f"~/{name}" in reader.read_text()
    monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(init=init, shutdown=list))
    with connect_to_ray("local"):
        assert calls == [("local", str(Path.home()))]
    assert os.environ == before
