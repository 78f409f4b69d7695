import csv
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from milbench.datasets.cohort import read_cohort
from milbench.datasets.errors import DataError
from milbench.datasets.tables import read_table

CLEAN = "slide_id,case_id,IM,HP\ns1,Zoë,1,0\ns2,Zoë,0,\ns3,p2,0,1\n"


@pytest.fixture
def read(tmp_path):
    def read(content, targets=("label",), **settings):
        path = tmp_path / "labels.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_cohort(path, targets, **settings)

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("0,\n", "0,NA\n"),
        CLEAN.replace("0,\n", "0\n"),
        CLEAN.replace(",1", ",Yes").replace(",0", ",FALSE"),
        CLEAN.replace(",1", ",1.0").replace(",0", ",0.0"),
        CLEAN.replace("slide_id,case_id,IM", "Slide ID,Case-ID, im"),
        CLEAN.replace("s1,", "s1.svs,"),
        "IM, HP and more: export of May\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
    ],
)
def test_tables_as_people_save_them(read, content):
    cohort = read(content, ["IM", "HP"])
    assert (cohort.slides, cohort.patients) == (["s1", "s2", "s3"], ["Zoë", "Zoë", "p2"])
    np.testing.assert_array_equal(cohort.targets.values, [[1, 0], [0, np.nan], [0, 1]])


def test_ids_stay_text(read):
    ids = ["007", "1e5", "7", "biopsy_vs.svs", "NA", "S1.2.svs", "S1.3.svs"]
    cohort = read("slide_id,label\n" + "".join(f"{slide},{row % 2}\n" for row, slide in enumerate(ids)))
    assert cohort.slides == ["007", "1e5", "7", "biopsy_vs", "NA", "S1.2", "S1.3"]
    assert "each slide counts as a patient" in cohort.notes[1]


@pytest.mark.parametrize(
    ("cells", "positive", "task", "names", "classes"),
    [
        (["1", "0.0", "TRUE"], None, "binary", ["not label", "label"], [1, 0, 1]),
        ([" Positive ", "negative", "no"], None, "binary", ["not label", "label"], [1, 0, 0]),
        (["1", "0", "0"], "0", "binary", ["label", "not label"], [0, 1, 1]),
        (["LUAD", "luad ", "LUSC", "LUAD"], "luad", "binary", ["LUSC", "LUAD"], [1, 1, 0, 1]),
        (["2", "0", "1.0"], None, "multiclass", ["0", "1", "2"], [2, 0, 1]),
    ],
)
def test_single_label_tasks(read, cells, positive, task, names, classes):
    targets = read("slide_id,label\n" + "".join(f"s{i},{c}\n" for i, c in enumerate(cells)), positive=positive).targets
    assert (targets.task, targets.names, targets.values.argmax(1).tolist()) == (task, names, classes)
    assert targets.positive_is_known


def test_a_positive_class_is_never_guessed_silently(read):
    targets = read("slide_id,label\ns1,tumor\ns2,normal\n").targets
    assert not targets.positive_is_known
    assert "No positive class is set" in targets.summary


@pytest.mark.parametrize("header", ["slide_id,label,other", "slide_id,label,case_id"])
def test_tcga_barcodes_name_the_patient(read, header):
    slides = ["TCGA-05-4250-01Z-00-DX1", "TCGA-05-4250-01Z-00-DX2"]
    assert read(f"{header}\n" + "".join(f"{s},{i},{s}\n" for i, s in enumerate(slides))).patients == ["TCGA-05-4250"] * 2


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ("", {}, "has no rows"),
        (b"PK\x03\x04\x00\x81\x8d\x8f\x90\x9d\xff", {}, "not a text table"),
        ("slide_id,lable\ns1,1\n", {}, "no column 'label'. Did you mean 'lable'"),
        ("slide_id,label,label\ns1,1,0\n", {}, "2 columns named 'label'"),
        ("slide_id,label\ns1,1\ns1.svs,0\n", {}, "line 3: slide 's1' is on line 2 too"),
        ("slide_id,label\n,1\n", {}, "line 2: 'slide_id' is empty"),
        ("slide_id,label\ns1,a,b\n", {}, "line 2 has 3 cells"),
        ("slide_id,label\ns1,1\ns2,1\n", {}, "1 distinct labels"),
        ("slide_id,label\ns1,a\ns2,b\n", {"positive": "c"}, "must be one of exactly two classes"),
        ("slide_id,label,case_id\ns1,0,\n", {}, "line 2: the patient in 'case_id' is empty"),
        ("slide_id,label,case,patient\ns1,0,c1,p\ns2,1,c2,p\n", {}, "group the slides differently"),
        ("slide_id,a,b\ns1,0,2\n", {"targets": ["a", "b"]}, "line 2: 'b' is '2'"),
    ],
)
def test_bad_tables_name_the_file_and_the_cause(read, content, settings, message):
    with pytest.raises(DataError, match=f"labels.csv.*{message}"):
        read(content, **settings)


cells = st.text("ab ,;\t\"'\né|0", min_size=1).map(str.strip).filter(bool)


@given(st.lists(st.tuples(cells, cells), min_size=1), st.sampled_from(",;\t"))
def test_whatever_a_csv_writer_saves_is_read_back(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.mktemp("table") / "labels.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("slide_id", "label"), *rows])
    assert list(map(tuple, read_table(path, ["slide_id", "label"]).rows)) == rows


@given(st.binary() | st.text('ab01,;"\n\r\0').map(lambda text: f"slide_id,label\n{text}".encode()))
def test_any_bytes_give_a_cohort_or_a_message(tmp_path_factory, content):
    path = tmp_path_factory.mktemp("table") / "labels.csv"
    path.write_bytes(content)
    with suppress(DataError):
        assert len(read_cohort(path, ["label"]).slides) >= 2
