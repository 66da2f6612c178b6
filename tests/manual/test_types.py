"""Under `mypy --strict`, the manual's examples pass and misspelled keywords fail."""

import re
import subprocess
import sys
from dataclasses import fields
from typing import Literal, get_args, get_origin

import pytest

from atfs_sdk.keywords import Keywords
from tests.manual.markdown import list_examples
from tests.support import ROOT

# What the reader's own program supplies.
CONTEXT = """
from pathlib import Path
from typing import Any
from atfs_sdk.integrations.s3 import S3Handler
upload: bytes
event: dict[str, Any]
context: object
handler: S3Handler
BASE_DIR: Path
INSTALLED_APPS: list[str]
MIDDLEWARE: list[str]
STORAGES: dict[str, Any]
"""
# Django and Celery ship no types.
UNTYPED_FRAMEWORK_OPTIONS = (
    "# mypy: allow-subclassing-any, allow-untyped-decorators, disable-error-code=import-untyped"
)
# Strict mode reports an unused `type: ignore`, so each of these lines must have its error.
INVALID_CALLS = """
from typing import assert_type
from atfs_sdk import Protector, RemoteProtector
from atfs_sdk.testing import FakeProtector

Protector(preset="stronk")  # type: ignore[arg-type]
Protector(epsilom=3)  # type: ignore[call-arg]
Protector().replace(epsilom=3)  # type: ignore[call-arg]
Protector().replace(backend="jax")  # type: ignore[arg-type]
Protector().replace(hooks=[])  # type: ignore[call-arg]
FakeProtector(preset="stronk")  # type: ignore[arg-type]
RemoteProtector("http://localhost").replace(epsilom=3)  # type: ignore[call-arg]
assert_type(FakeProtector(error=None).replace(epsilon=3 / 255), FakeProtector)
"""


def test_the_examples_pass_and_invalid_calls_fail(tmp_path):
    """This is quick after `make lint`, whose cache it reuses."""
    (tmp_path / "reader_context.py").write_text(CONTEXT)
    (tmp_path / "invalid_calls.py").write_text(INVALID_CALLS)
    for example in list_examples():
        options = UNTYPED_FRAMEWORK_OPTIONS if example.is_django else ""
        header = f"{options}\nfrom reader_context import *" + "\n" * (example.line_number - 1)
        name = re.sub(r"\W", "_", str(example))
        (tmp_path / f"{name}.py").write_text(header + example.code)
    command = [sys.executable, "-m", "mypy", "--strict", "atfs_sdk", "examples", tmp_path]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr


@pytest.mark.parametrize(
    "field", [f for f in fields(Keywords) if "choices" in f.metadata], ids=lambda f: f.name
)
def test_a_keywords_literal_type_lists_its_choices(field):
    (literal,) = (t for t in (field.type, *get_args(field.type)) if get_origin(t) is Literal)
    assert set(get_args(literal)) == set(field.metadata["choices"])
