import os
from pathlib import Path

import pytest

import milbench

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.real_data
@pytest.mark.parametrize(("example", "authors_auroc"), [("tcga-lung", 0.944), ("tcga-mutations", 0.730)])
def test_abmil_is_within_two_points_of_the_authors_code(example, authors_auroc, tmp_path):
    (tmp_path / "data").symlink_to(Path(os.environ["MILBENCH_TEST_DATA"]).resolve())
    (tmp_path / "study.toml").write_bytes((EXAMPLES / f"{example}.toml").read_bytes())
    study = milbench.Study.load(tmp_path / "study.toml")
    study.grid.aggregators = ["abmil"]
    board = milbench.run(study, tmp_path / "out", quiet=True).leaderboard
    assert board.query("part == 'test' and label == 'macro' and metric == 'auroc'")["value"].item() > authors_auroc - 0.02
