from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import kruskal

from benchmarks.common import format_markdown
from benchmarks.strength.fairness import measure_skin_contrast
from benchmarks.strength.portraits import Portrait, read_portraits
from benchmarks.strength.tables import TABLES

LABELS = """file,set,subject_id,gender,age_at_photo,ethnicity
eval/b.jpg,studio,007,female,38,white
eval/a.jpg,street,X1,male,,
eval/scene.jpg,scenes,,,,
train/c.jpg,studio,8,male,20,black
"""


@pytest.fixture
def read_labels(tmp_path):
    for name in ("eval/a.jpg", "eval/b.jpg", "train/c.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()

    def read_labels(text, encoding="utf-8"):
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        return [
            replace(portrait, path=portrait.path.name)
            for portrait in read_portraits(tmp_path, "eval")
        ]

    return read_labels


@pytest.mark.parametrize(
    "text",
    [
        LABELS,
        "\ufeff" + LABELS.replace("\n", "\r\n\r\n"),
        "Our portraits\n\n" + LABELS.replace(",", ";"),
        LABELS.replace(",", " , ").replace("female", "Female").replace("subject_id", "Subject ID"),
        LABELS.replace("007", "7").replace("38", "38.0").replace("/", "\\").replace(",,\n", "\n"),
    ],
)
def test_labels_read_the_same_however_they_were_saved(read_labels, text):
    assert read_labels(text) == [
        Portrait("a.jpg", "street", "street X1", "male", None, ""),
        Portrait("b.jpg", "studio", "studio 7", "female", 38, "white"),
    ]


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        (LABELS.replace("38", "n/a"), "utf-8", "line 2: the age 'n/a'"),
        (LABELS.replace("a.jpg", "z.jpg"), "utf-8", "line 3: there is no file"),
        (LABELS.replace("gender", "sex"), "utf-8", "names the columns"),
        (LABELS, "utf-16", "UTF-8"),
    ],
)
def test_invalid_labels_name_the_cause(read_labels, text, encoding, message):
    with pytest.raises(SystemExit, match=message):
        read_labels(text, encoding)


def test_each_person_counts_once_and_only_where_labelled():
    people = [("a", "f", 0), ("a", "f", 4), ("b", "f", 3), ("c", "m", 5), ("d", "m", 9)]
    figures = pd.DataFrame([*people, ("e", "", 100)], columns=["person", "gender", "bands"])
    figures["delta_e"] = figures["contrast"] = figures["lightness"] = figures.bands
    table = TABLES["fairness"].format_table(figures.assign(method="any", age=None, ethnicity=""))
    rows = [line.split(" | ")[1:4] for line in table.splitlines()[-3:]]
    p = f"*{kruskal([2, 3], [5, 9]).pvalue:.3f}*"
    assert rows == [["f", "2", "2.50"], ["m", "2", "7.00"], ["*p*", "", p]]


def test_equal_bands_have_more_contrast_on_a_dark_face():
    bands = 4 * np.sign(np.sin(np.arange(48) / 3))[None, :, None]
    dark, light = (
        measure_skin_contrast(skin.astype(np.uint8), (skin + bands).astype(np.uint8))
        for skin in (np.full((48, 48, 3), color) for color in [(90, 62, 50), (215, 175, 160)])
    )
    assert dark["bands"] > 2 * light["bands"] and dark["contrast"] > dark["bands"]


def test_a_label_is_escaped_in_its_cell():
    assert format_markdown(["Group"], [["a|b\nc"]]).splitlines()[2:] == [r"| a\|b c |"]
