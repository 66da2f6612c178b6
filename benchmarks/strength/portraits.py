"""The labelled portraits. Every label is read from `labels.csv`; none is inferred."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

COLUMNS = ("file", "set", "subject_id", "gender", "age_at_photo", "ethnicity")


@dataclass(frozen=True)
class Portrait:
    """A label that the source does not give is an empty string."""

    path: Path
    source: str
    person: str
    gender: str
    age: int | None
    ethnicity: str


def read_portraits(directory, split):
    """Those in `directory/split`, by file name. A row with no `subject_id` is not a portrait."""
    labels, portraits = directory / "labels.csv", []
    try:
        rows = list(_parse_rows(labels.read_text("utf-8-sig")))
    except (OSError, ValueError, csv.Error) as error:
        raise SystemExit(f"Cannot read {labels} as a CSV file in UTF-8: {error}") from error
    for line, row in rows:
        name, age = Path(row["file"].replace("\\", "/")), row["age_at_photo"].removesuffix(".0")
        if not row["subject_id"]:
            continue
        if not (directory / name).is_file():
            raise SystemExit(f"{labels}, line {line}: there is no file {row['file']!r}.")
        if age and not age.isdecimal():
            raise SystemExit(
                f"{labels}, line {line}: the age {age!r} must be an integer, or empty."
            )
        if name.parts[0] == split:
            source, gender, ethnicity = (row[k].lower() for k in ("set", "gender", "ethnicity"))
            person, years = f"{source} {row['subject_id'].lstrip('0')}", int(age) if age else None
            portraits.append(Portrait(directory / name, source, person, gender, years, ethnicity))
    if not portraits:
        raise SystemExit(f"{labels} lists no portrait in {split}/.")
    return sorted(portraits, key=lambda portrait: portrait.path)


def _parse_rows(text):
    """Each row under the header, which may follow a title, with its line number."""
    for delimiter in ",;\t":
        reader, header = csv.reader(io.StringIO(text), delimiter=delimiter, strict=False), None
        for row in reader:
            cells = [cell.strip() for cell in row]
            names = [cell.lower().replace(" ", "_") for cell in cells]
            if set(COLUMNS) <= set(names):
                header = names
            elif header and any(cells):
                yield reader.line_num, dict(zip(header, cells + [""] * len(header), strict=False))
        if header:
            return
    raise ValueError(f"no line names the columns {', '.join(COLUMNS)}")
