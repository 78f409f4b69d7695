import pytest

from support.validation import Design, simulate

STUDIES = 1000
MONTE_CARLO_ERROR = 2 * (0.05 * 0.95 / STUDIES) ** 0.5


@pytest.mark.parametrize(
    "design",
    [Design(80, 3), Design(512, 5), Design(512, 3, seed_noise=0.2), Design(1000, 10), Design(300, 3, folds=5)],
    ids=str,
)
def test_false_wins_and_coverage_of_auroc(design):
    ((false_wins, coverage),) = simulate(design, ["auroc"], STUDIES, resamples=200, truth_repeats=15)
    assert false_wins == pytest.approx(0.05, abs=0.015 + MONTE_CARLO_ERROR)
    assert coverage == pytest.approx(0.95, abs=0.02 + MONTE_CARLO_ERROR)


def test_the_interval_of_a_calibrated_models_ece_allows_for_noise():
    ((_, coverage),) = simulate(Design(512, 5), ["ece"], studies=100, resamples=200, truth_repeats=2)
    assert coverage > 0.9
