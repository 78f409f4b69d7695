import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from milbench.datasets.bag_files import find_bags, read_bag
from milbench.datasets.errors import DataError
from milbench.datasets.store import check_aligned, open_store

BAG = np.arange(12, dtype=np.float32).reshape(4, 3)


def write_h5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.npy", lambda path: np.save(path, BAG)),
        ("a.npy", lambda path: np.save(path, np.asfortranarray(BAG.astype(">f8")))),
        ("a.npy", lambda path: np.save(path, BAG[None])),
        ("a.pt", lambda path: torch.save(torch.tensor(BAG, requires_grad=True), path)),
        ("a.pt", lambda path: torch.save(torch.tensor(BAG).bfloat16(), path)),
        ("a.pt", lambda path: torch.save({"feats": torch.tensor(BAG), "coords": torch.zeros(4, 2)}, path)),
        ("a.pt", lambda path: torch.save(BAG, path)),
        ("a.h5", lambda path: write_h5(path, features=BAG, coords=np.zeros((4, 2), int))),
        ("a.H5", lambda path: write_h5(path, feats=BAG.astype("float16"))),
    ],
)
def test_reads(name, write, tmp_path):
    write(tmp_path / name)
    np.testing.assert_array_equal(read_bag(find_bags(tmp_path, ["a"])[0]).features, BAG)


def oversized(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("features", (10**9, 1024), "float32", chunks=(1, 1024))


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.npy", lambda path: np.save(path, np.where(BAG == 7, np.nan, BAG)), "NaN or infinite.*patch 2"),
        ("a.npy", lambda path: np.save(path, np.full((1, 1), 1e300)), "NaN or infinite"),
        ("a.npy", lambda path: np.save(path, BAG[:0]), "is empty"),
        ("a.npy", lambda path: np.save(path, BAG[0]), r"shape \[3\]"),
        ("a.npy", lambda path: np.save(path, BAG.astype(str)), "not real numbers"),
        ("a.h5", lambda path: write_h5(path, coords=BAG), "no entry named features"),
        ("a.h5", lambda path: write_h5(path, features=BAG, coords=BAG[:2]), "4 patches but 2 coordinates"),
        ("a.h5", oversized, "past the limit"),
        ("a.pt", lambda path: torch.save([1, 2], path), "holds a list"),
        *((name, lambda path: path.write_bytes(b""), "cannot be read") for name in ("a.pt", "a.h5", "a.npy")),
    ],
)
def test_bad_files_are_named(name, write, message, tmp_path):
    write(tmp_path / name)
    with pytest.raises(DataError, match=f"{name}.*{message}"):
        read_bag(tmp_path / name)


def test_a_pickle_that_holds_code_is_never_executed(tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "executed",)

    torch.save(Payload(), tmp_path / "a.pt")
    np.save(tmp_path / "a.npy", np.array([[Payload()]]))
    for name in "a.pt", "a.npy":
        with pytest.raises(DataError):
            read_bag(tmp_path / name)
    assert not (tmp_path / "executed").exists()


def test_missing_and_ambiguous_files_are_listed_together(tmp_path):
    (tmp_path / "nested").mkdir()
    for name in "twice.pt", "nested/twice.h5", "slide-01.pt", "nested/Fine.svs.pt":
        (tmp_path / name).touch()
    with pytest.raises(DataError, match=r"(?s)'twice' has several files.*'slide_01'\. Is it slide-01.pt\?") as caught:
        find_bags(tmp_path, ["twice", "slide_01", "fine"])
    assert "fine" not in str(caught.value)


@pytest.fixture
def source(tmp_path):
    (tmp_path / "bags").mkdir()
    np.save(tmp_path / "bags/a.npy", BAG.astype("float16"))
    np.save(tmp_path / "bags/b.npy", BAG[:1].astype("float16"))
    return tmp_path / "bags"


def opened(source, read=None):
    read = [] if read is None else read
    return open_store(source, ["a", "b"], source.parent / "cache", lambda files: read.extend(files) or files)


def test_the_store_is_packed_once(source):
    first, again = opened(source), opened(source, read := [])
    assert (read, again, again.dtype, again.lengths) == ([], first, "float16", [4, 1])
    np.testing.assert_array_equal(again.rows, np.concatenate([BAG, BAG[:1]]))


def test_a_change_that_keeps_size_and_time_rebuilds_the_store(source):
    before, stat = opened(source), (source / "b.npy").stat()
    np.save(source / "b.npy", BAG[1:2].astype("float16"))
    os.utime(source / "b.npy", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    after = opened(source)
    assert [old == new for old, new in zip(before.digests, after.digests, strict=True)] == [True, False]
    np.testing.assert_array_equal(after.rows[-1], BAG[1])


def test_a_truncated_store_is_rebuilt(source):
    os.truncate(opened(source).folder / "features.bin", 4)
    np.testing.assert_array_equal(opened(source).rows[:4], BAG)


def test_mixed_precisions_lose_nothing(source):
    np.save(source / "b.npy", BAG + 1e-4)
    np.testing.assert_array_equal(opened(source).rows, np.concatenate([BAG, BAG + 1e-4]))


def test_another_width_is_refused_and_leaves_no_store(source):
    np.save(source / "b.npy", BAG.T)
    with pytest.raises(DataError, match=r"b\.npy has 4 features per patch, and most files have 3"):
        opened(source)
    assert not list((source.parent / "cache").iterdir())


@pytest.mark.parametrize(("rows", "message"), [([0, 1], "patch counts"), ([3, 2, 1, 0], "coordinates")])
def test_sources_of_a_meta_embedding_must_hold_the_same_patches(rows, message, tmp_path):
    stores = []
    for name, order in ("one", [0, 1, 2, 3]), ("two", rows):
        (tmp_path / name).mkdir()
        write_h5(tmp_path / name / "a.h5", features=BAG[order], coords=BAG[order, :2])
        stores.append(open_store(tmp_path / name, ["a"], tmp_path / "cache"))
    with pytest.raises(DataError, match=f"'a' has different {message}"):
        check_aligned(stores, ["a"])
