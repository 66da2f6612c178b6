"""A table's raw figures, and its table in the manual.

A file of figures is JSON lines. The first says how the run was made, and each other is a record.
"""

import json
import re
from pathlib import Path

import pandas as pd

from atfs_sdk.files import write_atomically
from benchmarks.strength.tables import TABLES

ROOT = Path(__file__).parents[2]
PUBLISHED = ROOT / "benchmarks" / "figures"

_VERSION = 1
_TABLE_MARKERS = re.compile(r"(<!-- table: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def save_records(directory, name, run, records):
    rounded = (
        {
            key: round(value, 4) if isinstance(value, float) else value
            for key, value in record.items()
        }
        for record in records
    )
    lines = [
        json.dumps(line, ensure_ascii=False) for line in ({"version": _VERSION} | run, *rounded)
    ]
    write_atomically(directory / f"{name}.jsonl", "\n".join([*lines, ""]).encode())


def format_table(directory, name):
    """As Markdown, with its command and its photos."""
    run, *records = map(json.loads, (directory / f"{name}.jsonl").read_text("utf-8").splitlines())
    caption = f"<sub>`{run['command']}`, on {run['photos']}.</sub>"
    return f"{TABLES[name].format_table(pd.DataFrame(records))}\n\n{caption}\n"


def fill_tables(page):
    """A page's text, with the published table between each pair of markers."""
    return _TABLE_MARKERS.sub(
        lambda match: f"{match[1]}{format_table(PUBLISHED, match[2])}{match[3]}", page
    )


def list_pages():
    return sorted((ROOT / "docs").glob("*.md"))


if __name__ == "__main__":
    for path in list_pages():
        path.write_text(fill_tables(path.read_text("utf-8")), "utf-8")
