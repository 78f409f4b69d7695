from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from milbench.datasets import splits
from milbench.datasets.cohort import Cohort
from milbench.datasets.errors import DataError
from milbench.datasets.tables import Header, Table
from milbench.datasets.targets import Targets


def make_cohort(patients, values, parts=None):
    values, count = np.array(values, np.float32), len(patients)
    table = Table(Header(Path("labels.csv"), ["split"], "utf-8", ",", 1), [[part] for part in parts or [""] * count], list(range(2, count + 2)))
    targets = Targets("multilabel", list("abcdef"[: values.shape[1]]), values, "")
    return Cohort(table, [f"s{row}" for row in range(count)], [f"p{p}" for p in patients], targets, [])


slides = st.tuples(st.integers(0, 40), st.tuples(*[st.sampled_from([0, 1, np.nan])] * 3))
cohorts = st.lists(slides, min_size=20).filter(lambda rows: len(dict(rows)) >= 7).map(lambda r: make_cohort(*zip(*r, strict=True)))


@given(cohorts, st.integers(2, 6), st.integers(0, 1000))
def test_generated_splits_use_every_slide_once_and_divide_no_patient(cohort, count, seed):
    folds = splits.cross_validation(cohort, count, seed)
    everything = list(range(len(cohort.slides)))
    assert sorted(np.concatenate([fold.test for fold in folds])) == everything
    for split in [splits.holdout(cohort, seed), *folds]:
        assert sorted(np.concatenate(list(split.parts.values()))) == everything
        patients = [{cohort.patients[row] for row in rows} for rows in split.parts.values()]
        assert sum(map(len, patients)) == len(set(cohort.patients))


@given(st.integers(0, 1000))
def test_holdout_is_70_15_15_and_stratified_for_every_label(seed):
    values = np.random.default_rng(seed).random((400, 3)) < [0.05, 0.3, 0.5]
    split = splits.holdout(make_cohort(range(400), values), seed)
    assert [len(rows) for rows in split.parts.values()] == [280, 60, 60]
    for rows in split.val, split.test:
        assert (abs(values[rows].sum(0) - 0.15 * values.sum(0)) <= [1, 2, 3]).all()


def test_the_seed_chooses_the_split():
    cohort = make_cohort(range(50), np.eye(2)[np.arange(50) % 2])
    assert splits.holdout(cohort, 0).test.tolist() == splits.holdout(cohort, 0).test.tolist()
    assert splits.holdout(cohort, 0).test.tolist() != splits.holdout(cohort, 1).test.tolist()


def test_missing_validation_is_carved_from_training_without_reading_test_labels():
    values, parts = np.eye(2)[np.arange(50) % 2], ["Train"] * 40 + ["TEST"] * 10
    before = splits.from_column(make_cohort(range(50), values, parts), "split", 0)
    values[40:] = [1, 0]
    after = splits.from_column(make_cohort(range(50), values, parts), "split", 0)
    assert (len(before.val), before.test.tolist()) == (7, list(range(40, 50)))
    assert before.val.tolist() == after.val.tolist()


@pytest.mark.parametrize(
    ("patients", "parts", "message"),
    [
        ([1, 1, 2, 3], ["train", "test", "val", "val"], r"p1 \(test and train\)"),
        ([1, 2, 3, 4], ["train", "", "val", "test"], "line 3: 'split' is ''"),
        ([1, 2, 3, 4], ["train", "train", "val", "val"], "no test slides"),
        ([1, 2, 3, 4], ["train", "train", "val", "test"], "no label has both"),
    ],
)
def test_bad_split_columns(patients, parts, message):
    cohort = make_cohort(patients, [[0], [1], [0], [1]], parts)
    with pytest.raises(DataError, match=message):
        splits.check_trainable(cohort, splits.from_column(cohort, "split", 0))
