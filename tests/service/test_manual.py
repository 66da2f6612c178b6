"""The manual's examples, run as written but for the port, and the Dockerfiles' commands."""

import json
import os
import re
import subprocess
import sys
import tomllib

import pytest
from PIL import Image

from atfs_sdk.cli import serve
from tests.service.servers import TOKEN, run_serve_command
from tests.support import ROOT, compute_difference, make_portrait

MANUAL = (ROOT / "docs/service.md").read_text()
RUNNERS = {
    "sh": ["sh", "-ec"],
    "js": ["node", "--input-type=module", "--eval"],
    "python": [sys.executable, "-c"],
}


def test_the_examples_work_against_the_real_default(tmp_path, tmp_path_factory):
    make_portrait(560, 420).save(tmp_path / "photo.jpg", quality=95)
    blocks = re.findall(r"```(\w+)\n(.*?)```", MANUAL, re.DOTALL)
    examples = [(language, code) for language, code in blocks if "ATFS_TOKEN" in code]
    assert [language for language, _ in examples] == ["sh", "sh", "js", "sh", "python"]
    examples.append(("js", examples[2][1].replace("[320, 1080]", "[100]")))
    profiles = dict(blocks)["toml"]
    assert tomllib.loads(profiles)["avatar"]["preset"] == "identity"
    path = tmp_path_factory.mktemp("profiles") / "profiles.toml"
    path.write_text(profiles.replace("identity", "fast"))  # It needs no download.
    environment = os.environ | {"ATFS_TOKEN": TOKEN, "no_proxy": "*", "PYTHONPATH": str(ROOT)}
    with run_serve_command(
        "--preset", "fast", "--profiles", path, "--log-format", "json", ATFS_TOKEN=TOKEN
    ) as (url, _):
        for language, code in examples:
            line = [*RUNNERS[language], code.replace("http://127.0.0.1:8000", url)]
            subprocess.run(line, cwd=tmp_path, env=environment, check=True, timeout=120)
    images = {path.name: Image.open(path) for path in tmp_path.iterdir()}
    assert 1 < compute_difference(images.pop("photo.jpg"), images["protected.jpg"]).mean() < 7
    assert {name: (image.format, image.size) for name, image in images.items()} == {
        "protected.jpg": ("JPEG", (560, 420)),
        "avatar.webp": ("WEBP", (400, 400)),
        "photo-100.jpg": ("JPEG", (100, 75)),
        "photo-320.jpg": ("JPEG", (320, 240)),
        "photo-1080.jpg": ("JPEG", (560, 420)),
    }


@pytest.mark.parametrize("name", ["Dockerfile", "gpu.Dockerfile"])
def test_a_dockerfile_names_real_options_and_its_own_port(name):
    text = (ROOT / "integrations/service" / name).read_text()
    program, subcommand, *arguments = json.loads(text.partition("ENTRYPOINT ")[2])
    options = serve.command.make_context(subcommand, arguments).params  # Parsed, and not run.
    assert (program, subcommand) == ("atfs", "serve") and f"EXPOSE {options['port']}\n" in text
