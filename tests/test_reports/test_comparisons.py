from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import milbench
from milbench.reports.stats.delong import delong
from milbench.reports.stats.inference import Estimate
from support import cli
from support.predictions import grid, predictions

PAPER_SCORES = Path(__file__).parents[1] / "figures" / "qlabelmil_scores.csv"


@pytest.fixture(scope="module")
def study():
    return grid({"strong": 0.6, "plain": 0.0, "twin": 0.0}, patients=300, magnifications=["10x", "40x"])


def macro(table, **key):
    (row,) = table.query(" and ".join(f"{k} == {v!r}" for k, v in (key | {"label": "macro"}).items())).to_dict(
        "records"
    )
    return row


def test_over_all_settings_is_their_mean_in_one_bootstrap(study):
    pairs = milbench.compare(study).query("a == 'plain' and label == 'macro'")
    overall, each = macro(pairs, backbone="all"), pairs.query("backbone != 'all'")
    assert (len(each), overall["difference"]) == (4, pytest.approx(each["difference"].mean()))
    assert overall["high"] - overall["low"] < (each["high"] - each["low"]).min()


def test_a_setting_listed_twice_is_no_more_evidence():
    table = predictions()
    twice = milbench.compare(pd.concat([table.assign(backbone="x"), table.assign(backbone="y")]))
    assert macro(twice, backbone="all")["p"] == pytest.approx(macro(milbench.compare(table))["p"])


def test_backbones_and_magnifications_are_compared_too(study):
    backbones, magnifications = (milbench.compare(study, between=axis) for axis in ("backbone", "magnification"))
    assert macro(backbones, aggregator="all", a="r18", b="r50")["high"] < 0
    assert macro(magnifications, aggregator="all")["p"] > 0.05
    assert len(backbones) == (3 * 2 + 1) * 3
    assert milbench.verdict(study, "r50", "r18").startswith("r50 is better than r18 in macro AUROC over all settings")


def test_the_answer_is_a_sentence_that_reads_either_way(study):
    assert milbench.verdict(study, "strong", "plain").startswith("strong is better than plain")
    assert milbench.verdict(study, "plain", "strong").startswith("plain is worse than strong")
    assert milbench.verdict(study, "strong", "plain", "brier").startswith("strong is better than plain in macro Brier")
    tie = milbench.verdict(study, "twin", "plain", margin=0.05)
    assert tie.startswith("This study does not show that twin and plain differ")
    assert "They are equivalent within ±0.05" in tie
    assert "smallest difference that it could have detected" in tie
    assert "not shown to be equivalent" in milbench.verdict(study, "twin", "plain", margin=0.001)


def test_the_answer_covers_the_settings_in_which_both_ran(study):
    answer = milbench.verdict(study.query("aggregator != 'strong' or backbone == 'r18'"), "strong", "plain")
    assert answer.startswith("strong is better than plain in macro AUROC over all settings")
    assert "not run there: plain, r50 at 10x; plain, r50 at 40x" in answer


def test_seeds_are_no_data_sets_and_two_aggregators_get_the_exact_test():
    cells = pd.MultiIndex.from_product([["a", "b"], list("wxyz"), range(3)], names=["aggregator", "dataset", "seed"])
    ranking = milbench.rank(cells.to_frame(index=False).assign(value=np.linspace(1, 0.5, 24)))
    assert (ranking.datasets, ranking.p) == (4, pytest.approx(stats.binomtest(4, 4).pvalue))


def test_the_advice_follows_the_larger_source_of_variance():
    steady = predictions(80, 10)
    assert "More patients would help most" in milbench.verdict(steady, "a", "b")
    erratic = pd.concat(predictions(2000, 1, [("a", gain), ("b", -gain)]).assign(seed=gain) for gain in (-0.5, 0, 0.5))
    assert "More seeds would help most" in milbench.verdict(erratic, "a", "b")
    assert "Add seeds first" in milbench.verdict(predictions(seeds=1), "a", "b")


def test_power_and_equivalence_worked_example():
    gap = Estimate(value=0.01, patient_variance=1e-4, seed_variance=0, seed_uncertainty=0, overlap=0)
    assert gap.detectable == pytest.approx((1.959964 + 0.841621) * 0.01)
    assert gap.p_equivalence(0.03) == pytest.approx(stats.norm.sf(2))
    assert gap.with_twice_the_patients().detectable == pytest.approx(gap.detectable / 2**0.5)
    assert gap.with_twice_the_seeds().detectable == gap.detectable


def test_delong_equals_its_definition_and_counts_a_patient_once():
    rng = np.random.default_rng(0)
    targets = np.repeat([1.0, 0], [30, 50])
    first, second = (targets + rng.normal(size=(2, 80))).round(1)
    ours, theirs = (np.sign(scores[:30, None] - scores[30:]) / 2 for scores in (first, second))
    variance = (ours - theirs).mean(1).var(ddof=1) / 30 + (ours - theirs).mean(0).var(ddof=1) / 50
    p = 2 * stats.norm.sf(abs((ours - theirs).mean()) / variance**0.5)
    for copies in 1, 3:
        result = delong(*(np.tile(array, copies) for array in (targets, first, second, np.arange(80))))
        assert (result.value, result.error**2, result.p) == pytest.approx(((ours - theirs).mean(), variance, p))


def test_delong_agrees_with_the_bootstrap_on_single_runs():
    table = predictions(400, seeds=1)
    (exact,), resampled = milbench.delong(table, "a", "b").to_dict("records"), macro(milbench.compare(table))
    assert [exact[k] for k in ("difference", "low", "high")] == pytest.approx(
        [resampled[k] for k in ("difference", "low", "high")], abs=0.002
    )


def test_the_qlabelmil_papers_figures_are_reproduced():
    ranking = milbench.rank(PAPER_SCORES)
    assert ranking.mean_ranks.to_dict() == {
        "QLabelMIL": 1.25,
        "QLabelMIL (GCN)": 2.5,
        "TransMIL": 3.75,
        "CLAM": 4.25,
        "MambaMIL": 5,
        "ACMIL": 5.25,
        "ABMIL": 6,
    }
    assert (round(ranking.statistic, 3), round(ranking.p, 4)) == (14.143, 0.0281)
    assert ranking.critical_difference == pytest.approx(2.949 * (7 * 8 / (6 * 4)) ** 0.5, abs=0.002)
    columns = milbench.rank(PAPER_SCORES, label="all")
    assert (columns.datasets, columns.wins[["QLabelMIL", "QLabelMIL (GCN)"]].sum()) == (16, 12)
    assert milbench.rank(PAPER_SCORES, "ece").mean_ranks.index[0] == "QLabelMIL"


def test_friedman_equals_scipys_with_ties_in_either_wide_layout(tmp_path):
    scores = pd.DataFrame(np.random.default_rng(0).integers(4, size=(8, 4)) / 4, columns=list("wxyz"))
    scores.rename_axis("dataset").to_csv(tmp_path / "rows.csv", sep=";", decimal=",")
    scores.T.rename_axis("Model").to_csv(tmp_path / "columns.csv")
    printed = pd.concat([scores, scores.mean().to_frame("Average").T]).map("{} ± 0.1".format)
    printed.assign(cohort=["Set " + str(name) for name in scores.index] + ["Average"], remarks="checked").to_csv(
        tmp_path / "printed.csv", index=False
    )
    for source in scores, tmp_path / "rows.csv", tmp_path / "columns.csv", tmp_path / "printed.csv":
        ranking = milbench.rank(source)
        assert (ranking.statistic, ranking.p) == pytest.approx(stats.friedmanchisquare(*scores.to_numpy().T))
    with pytest.raises(milbench.InputError, match="'x' has no numeric score"):
        milbench.rank(scores.assign(x=scores["x"].mask(scores.index == 2)))


def test_the_commands(study, tmp_path):
    study.to_csv(file := tmp_path / "predictions.csv")
    assert "Log loss".lower() in cli.milbench("compare", file, "strong", "twin", "--metric", "all").stdout
    assert "ignores training randomness" in cli.milbench("compare", file, "strong", "twin", "--delong").stdout
    assert "χ² = 14.143" in cli.milbench("rank", PAPER_SCORES).stdout
    for arguments, message in [
        (["strong", "twim"], "Did you mean 'twin'?"),
        (["strong", "r50"], "not two aggregators"),
        (["strong", "strong"], "Both sides"),
        (["strong", "twin", "--metric", "auc"], "Unknown metric"),
        (["strong", "twin", "--margin", "-1"], "must be above 0"),
    ]:
        result = cli.milbench("compare", file, *arguments)
        assert (result.exit_code, message in result.stderr) == (2, True)
