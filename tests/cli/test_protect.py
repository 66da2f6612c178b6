import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from PIL import Image

from atfs_sdk.cli import main
from atfs_sdk.testing import FakeProtector
from tests.support import (
    ROOT,
    compute_difference,
    encode_image,
    is_flipped_once,
    make_portrait,
    run_python,
)

FAKE = FakeProtector()


@pytest.fixture(autouse=True)
def workdir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("atfs_sdk.cli.options.import_object", lambda _: FAKE)
    FAKE.calls.clear()
    (tmp_path / "in" / "deep").mkdir(parents=True)
    return tmp_path


def run_protect(*arguments, **process):
    return CliRunner().invoke(main, ["protect", *arguments, "--protector", "the:fake"], **process)


def list_files(directory):
    files = (path for path in directory.rglob("*") if path.is_file() and ".atfs" not in path.parts)
    return sorted(path.relative_to(directory).as_posix() for path in files)


def test_one_file_takes_the_options_and_the_format_of_its_name():
    make_portrait().save("a.bmp")
    result = CliRunner().invoke(
        main, ["protect", "a.bmp", "-o", "b.png", "--epsilon", "4/255", "--preset", "fast"]
    )
    assert result.exit_code == 0 and Image.open("b.png").format == "PNG"
    assert compute_difference(Image.open("b.png"), make_portrait()).max() == 4
    result = CliRunner().invoke(main, ["protect", "a.bmp", "-o", "c.png", "--epsilon", "6"])
    assert result.exit_code == 2 and "6/255" in result.output


def test_a_directory_reports_each_failure_and_continues(workdir, png):
    for name, data in {
        "a.png": png,
        "cut.png": png[:99],
        "deep/é b": png,
        "notes.txt": b"hi",
        "._a.png": b"\0",
    }.items():
        (workdir / "in" / name).write_bytes(data)
    result = run_protect("in", "-o", "in/out")
    assert result.exit_code == 1 and "cut.png': The PNG file is damaged" in result.stderr
    assert "2 protected, 0 already done, 1 failed, 1 not photos" in result.stdout
    assert list_files(workdir / "in" / "out") == ["a.png", "deep/é b.png"]
    assert is_flipped_once(png, (workdir / "in" / "out" / "a.png").read_bytes())
    assert "0 protected, 2 already done, 1 failed" in run_protect("in", "-o", "in/out").stdout


def test_two_inputs_never_share_an_output(workdir):
    names = ["in/a.gif", "in/a.gif.png", "in/A.GIF.PNG", "in/deep/a.gif"]
    for index, name in enumerate(names):
        make_portrait(20 + index, 20).save(name)
    for _ in range(2):
        assert run_protect(*names, "-o", "out").exit_code == 0
        outputs = list_files(workdir / "out")
        assert sorted(Image.open(workdir / "out" / name).width for name in outputs) == [
            20,
            21,
            22,
            23,
        ]
    assert len({name.lower() for name in outputs}) == len(FAKE.calls) == 4


def test_only_what_is_missing_changed_or_outdated_is_redone(workdir, png, monkeypatch):
    for name in "abcd":
        (workdir / "in" / f"{name}.png").write_bytes(png)
    run_protect("in", "-o", "out")
    (workdir / "out" / "a.png").unlink()
    (workdir / "out" / "b.png").unlink()
    (workdir / "in" / "c.png").write_bytes(encode_image(make_portrait(), "JPEG"))
    assert "3 protected, 1 already done" in run_protect("in", "-o", "out").stdout
    assert list_files(workdir / "out") == ["a.png", "b.png", "c.png.jpg", "d.png"]
    monkeypatch.setattr("atfs_sdk.cli.options.import_object", lambda _: FAKE.replace(max_side=9))
    assert "4 protected" in run_protect("in", "-o", "out").stdout


def test_an_input_is_never_overwritten_and_a_foreign_file_only_on_request(workdir, png):
    (workdir / "in" / "a.png").write_bytes(png)
    (workdir / "linked").mkdir()
    os.link("in/a.png", "linked/a.png")
    for arguments in (
        ["in/a.png", "-o", "in/a.png"],
        ["in", "-o", "in"],
        ["in/a.png", "-o", "in"],
        ["in", "-o", "linked"],
    ):
        assert run_protect(*arguments, "--overwrite").exit_code != 0
    assert (
        list_files(workdir / "in") == ["a.png"] and (workdir / "in" / "a.png").read_bytes() == png
    )
    (workdir / "in" / "deep" / "a.png").write_bytes(b"mine")
    assert "--overwrite" in run_protect("in/a.png", "-o", "in/deep").output
    assert run_protect("in/a.png", "-o", "in/deep", "--overwrite").exit_code == 0


def test_a_failed_write_leaves_no_part_of_a_file(workdir, png, monkeypatch):
    def raise_disk_full(_):
        raise OSError("No space left on device")

    (workdir / "a.png").write_bytes(png)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    result = run_protect("a.png", "-o", "in/b.png")
    assert (
        result.exit_code == 2 and "No space" in result.output and list_files(workdir / "in") == []
    )


def test_a_newer_receipt_is_a_configuration_error(workdir, png):
    (workdir / "in" / "a.png").write_bytes(png)
    run_protect("in", "-o", "out")
    (receipt,) = (workdir / "out" / ".atfs").glob("*.json")
    receipt.write_text(json.dumps(json.loads(receipt.read_text()) | {"version": 3}))
    assert "newer atfs-sdk" in run_protect("in", "-o", "out").output


def read_widths(directory):
    return {name: Image.open(directory / name).width for name in list_files(directory)}


def create_photos(directory, **sides):
    directory.mkdir(exist_ok=True)
    for name, side in sides.items():
        make_portrait(side, 20).save(directory / f"{name}.png")


@pytest.mark.parametrize("input_changes", [False, True])
def test_a_users_file_at_an_output_path_is_kept(workdir, input_changes):
    create_photos(workdir / "in", a=20)
    run_protect("in", "-o", "out")
    (workdir / "out" / "a.png").write_bytes(b"mine")
    create_photos(workdir / "in", a=20 + input_changes)
    for _ in range(2):
        result = run_protect("in", "-o", "out")
        assert result.exit_code == 1 and "--overwrite" in result.stderr
        assert (workdir / "out" / "a.png").read_bytes() == b"mine"
    assert run_protect("in", "-o", "out", "--overwrite").exit_code == 0


def test_a_users_broken_link_is_kept(workdir):
    create_photos(workdir / "in", a=20)
    (workdir / "out").mkdir()
    (workdir / "out" / "a.png").symlink_to("elsewhere")
    assert (
        run_protect("in", "-o", "out").exit_code == 1
        and run_protect("in/a.png", "-o", "out/a.png").exit_code
    )
    assert (workdir / "out" / "a.png").is_symlink()


def test_a_crash_between_receipt_and_output_is_resumed(workdir, monkeypatch):
    create_photos(workdir / "in", a=20)
    run_protect("in", "-o", "out")
    create_photos(workdir / "in", a=21)
    with monkeypatch.context() as patch:
        patch.setattr("atfs_sdk.integrations.directory.output.write_atomically", lambda *_: 1 / 0)
        assert run_protect("in", "-o", "out").exit_code == 1
    assert run_protect("in", "-o", "out").exit_code == 0 and read_widths(workdir / "out") == {
        "a.png": 21
    }


def test_two_inputs_of_equal_size_and_time_can_be_swapped(workdir):
    for order in (["red", "blue"], ["blue", "red"]):
        for name, color in zip("ab", order, strict=True):
            Image.new("RGB", (9, 9), color).save(workdir / "in" / f"{name}.bmp")
            os.utime(workdir / "in" / f"{name}.bmp", (1, 1))
        run_protect("in", "-o", "out")
    assert is_flipped_once(
        (workdir / "in/a.bmp").read_bytes(), (workdir / "out/a.bmp").read_bytes()
    )


@pytest.mark.parametrize("options", [[], ["--overwrite"]])
def test_a_renamed_directory_keeps_its_outputs(workdir, options):
    create_photos(workdir / "in", a=20, b=21)
    make_portrait(30, 20).save("in/c.gif"), make_portrait(31, 20).save("in/c.gif.png")
    run_protect("in", "-o", "out")
    create_photos((workdir / "in").rename(workdir / "new"), a=22)
    assert "1 protected, 3 already done" in run_protect("new", "-o", "out", *options).stdout
    assert sorted(read_widths(workdir / "out").values()) == [21, 22, 30, 31]


def test_directories_that_move_together_need_no_unchanged_photo(workdir):
    create_photos(workdir / "in", a=20)
    run_protect("in", "-o", "out")
    (workdir / "new").mkdir()
    for name in ("in", "out"):
        (workdir / name).rename(workdir / "new" / name)
    create_photos(workdir / "new" / "in", a=21)
    run_protect("new/in", "-o", "new/out")
    assert read_widths(workdir / "new" / "out") == {"a.png": 21}


def test_another_directorys_output_is_replaced_only_if_that_is_gone_and_on_request(workdir):
    create_photos(workdir / "in", a=20), create_photos(workdir / "card", a=21)
    run_protect("in", "-o", "out"), run_protect("card", "-o", "out", "--overwrite")
    shutil.rmtree(workdir / "in")
    create_photos(workdir / "card", a=22)
    assert "a hash was added" in run_protect("card", "-o", "out").stderr
    assert sorted(read_widths(workdir / "out").values()) == [20, 22]
    run_protect("card", "-o", "out", "--overwrite")
    assert read_widths(workdir / "out") == {"a.png": 22}


def test_an_image_of_any_format_or_name_counts_as_a_photo(workdir):
    make_portrait().save("in/a", "TGA")
    (workdir / "in" / "b.JPG").write_text("text")
    assert " 0 not photos" in run_protect("in", "-o", "out").stdout


def test_a_pipe_carries_only_the_photo(workdir, png):
    result = run_protect("-", "-o", "-", "--json", input=png)
    assert result.exit_code == 0 and is_flipped_once(png, result.stdout_bytes)
    assert json.loads(result.stderr)["format"] == "PNG" and list_files(workdir) == []
    result = run_protect("-", "-o", "-", input=png[:99])
    assert (result.exit_code, result.stdout_bytes) == (2, b"")
    assert run_protect("-", "-o", "a.webp", input=png).exit_code == 0
    assert Image.open("a.webp").format == "WEBP"
    for arguments in (["-", "-o", "out"], ["in", "-o", "-"], ["-", "-", "-o", "-"]):
        assert run_protect(*arguments, input=png).exit_code == 2


def test_json_has_a_line_for_each_file_and_notes_look_unlike_failures(workdir, png):
    make_portrait().save("in/a.gif")
    (workdir / "in" / "cut.png").write_bytes(png[:99])
    (workdir / "in" / "notes").write_text("hi")
    labels = {line.split()[0] for line in run_protect("in", "-o", "plain").stderr.splitlines()}
    assert labels == {"note:", "FAILED:"}
    for status in ("protected", "done"):
        result = run_protect("in", "-o", "out", "--json")
        lines = {line["status"]: line for line in map(json.loads, result.stdout.splitlines())}
        assert (result.exit_code, result.stderr) == (1, "") and "damaged" in lines["failed"][
            "error"
        ]
        assert lines[status]["output"] == "out/a.gif.png" and lines["other"]["source"] == "in/notes"


def test_the_secret_seals_outputs_and_skips_sealed_inputs(workdir, png):
    (workdir / "in" / "a.png").write_bytes(png)
    secret = {"ATFS_SECRET": "key"}
    run_protect("in", "-o", "1")
    assert "1 protected" in run_protect("in", "-o", "1", env=secret).stdout
    assert "1 already done" in run_protect("1", "-o", "2", env=secret).stdout
    run_protect("2/a.png", "-o", "3.png", env=secret)
    assert is_flipped_once(png, run_protect("3.png", "-o", "-", env=secret).stdout_bytes)
    assert "1 protected" in run_protect("1", "-o", "4", "--secret", "another").stdout


def test_a_resumed_run_deletes_a_killed_runs_partial_files(workdir):
    create_photos(workdir / "in" / "deep", a=20)
    kill_before_rename = f"""
import os, pathlib, signal
from atfs_sdk.cli import main
replace = pathlib.Path.replace
def kill(path, target):
    return os.kill(os.getpid(), signal.SIGKILL) if path.suffix == ".png" else replace(path, target)
pathlib.Path.replace = kill
main(["protect", {str(workdir / "in")!r}, "-o", {str(workdir / "out")!r}])"""
    assert subprocess.run([sys.executable, "-c", kill_before_rename], cwd=ROOT).returncode == -9
    (partial,) = list_files(workdir / "out")
    assert f"delete 'out/{partial}'" in run_protect("in", "-o", "out", "--dry-run").stdout
    assert run_protect("in", "-o", "out").exit_code == 0 and list_files(workdir / "out") == [
        "deep/a.png"
    ]


@pytest.mark.parametrize(
    "content",
    [b"", b"\0" * 99, b'{"source": "1', b"[]", b"7", b'{"version": 2}', b'{"version": null}'],
)
def test_a_damaged_receipt_redoes_its_photo_alone(workdir, content):
    create_photos(workdir / "in", a=20, b=21)
    run_protect("in", "-o", "out")
    min((workdir / "out" / ".atfs").glob("*.json")).write_bytes(content)
    result = run_protect("in", "-o", "out")
    assert result.exit_code == 0 and "1 protected, 1 already done" in result.stdout
    assert read_widths(workdir / "out") == {"a.png": 20, "b.png": 21}


def test_other_users_can_read_the_outputs_but_not_the_receipts(workdir):
    create_photos(workdir / "in", a=20)
    run_protect("in", "-o", "out")
    assert (workdir / "out" / ".atfs").stat().st_mode & 0o007 == 0
    assert (workdir / "out").stat().st_mode == (workdir / "in").stat().st_mode


def test_broken_links_fail_and_a_pipe_is_counted(workdir):
    (workdir / "in" / "a.png").symlink_to("missing.png")
    (workdir / "in" / "loop").symlink_to("loop")
    os.mkfifo(workdir / "in" / "pipe.png")
    result = run_protect("in", "-o", "out")
    assert result.exit_code == 1 and "2 failed, 1 not photos" in result.stdout
    assert "'in/a.png': It is a broken symbolic link to missing.png" in result.stderr


@pytest.mark.parametrize("stem", ["a" * 248, "é" * 125, "a." + "b" * 248], ids=range(3))
def test_a_name_too_long_for_its_new_extension_is_shortened(workdir, stem):
    for width, suffix in [(20, "1.gif"), (21, "2.gif")]:
        make_portrait(width, 20).save(workdir / "in" / (stem + suffix))
    result = run_protect("in", "-o", "out")
    assert result.exit_code == 0 and "shortened" in result.stderr
    outputs = read_widths(workdir / "out")
    assert sorted(outputs.values()) == [20, 21]
    assert all(name.startswith(stem[:99]) and name.endswith(".png") for name in outputs)
    assert "2 already done" in run_protect("in", "-o", "out").stdout


def take_snapshot(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {str(path): (path.stat().st_ino, path.stat().st_mtime_ns) for path in files}


def test_a_dry_run_predicts_every_write_and_delete(workdir):
    create_photos(workdir / "in", kept=20, changed=21, gone=22)
    make_portrait(30, 20).save("in/c.gif"), make_portrait(31, 20).save("in/c.gif.png")
    assert "5 pending" in run_protect("in", "-o", "out", "--dry-run").stdout
    assert not (workdir / "out").exists() and not FAKE.calls
    run_protect("in", "-o", "out")
    (workdir / "in").rename("new")
    make_portrait().save("new/changed.png", "JPEG")
    make_portrait(32, 20).save("new/d.gif"), make_portrait(33, 20).save("new/d.gif.png")
    Path("new/gone.png").unlink()
    before = take_snapshot(Path("out"))
    dry_run = run_protect("new", "-o", "out", "--dry-run", "--json")
    assert dry_run.exit_code == 1 and take_snapshot(Path("out")) == before
    run_protect("new", "-o", "out")
    after = take_snapshot(Path("out"))
    lines = list(map(json.loads, dry_run.stdout.splitlines()))
    writes, deletes = (
        {path for line in lines for path in line[key]} for key in ("writes", "deletes")
    )
    assert writes == {path for path, _ in after.items() - before.items() if "/.atfs/" not in path}
    assert deletes == {path for path in before.keys() - after.keys() if "/.atfs/" not in path}
    assert (len(writes), len(deletes)) == (4, 2)
    assert [line["output"] for line in lines if line["status"] == "orphaned"] == ["out/gone.png"]


def test_a_dry_run_of_one_photo_writes_nothing(workdir, png):
    (workdir / "a.png").write_bytes(png)
    assert run_protect("a.png", "-o", "b.jpg", "--dry-run").stdout == "write 'b.jpg'\n"
    assert run_protect("-", "-o", "-", "--dry-run", input=png).stdout_bytes == b""
    assert list_files(workdir) == ["a.png"]


def test_protect_imports_no_other_commands_packages():
    code = "import sys, atfs_sdk.cli.protect; print(*sys.modules)"
    heavy = {"boto3", "ray", "torch", "fastapi", "tqdm", "asyncio", "unittest"}
    assert not heavy & set(run_python(code).split())


def test_onnx_runtimes_telemetry_is_off_before_it_loads():
    code = "import os, sys, atfs_sdk; print(os.getenv('ORT_DISABLE_TELEMETRY'), *sys.modules)"
    unset = {name: text for name, text in os.environ.items() if not name.startswith("ORT_")}
    setting, *modules = run_python(code, env=unset).split()
    assert setting == "1" and "onnxruntime" not in modules
