"""The report of a study the size of the QLabelMIL paper's, and the bootstrap beside scikit-learn's loop."""

import subprocess
import sys

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from milbench.reports.stats.inference import patient_weights
from milbench.reports.stats.metrics import auroc
from support.predictions import Simulation, grid

PATIENTS = 512
REPORT = """
import re, sys, milbench
milbench.report(sys.argv[1])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.parametrize("form", ["scikit-learn", "milbench"])
def test_auroc_bootstrap(benchmark, form):
    study = Simulation(np.random.default_rng(0), PATIENTS)
    scores = study.probabilities(study.separations(1), study.noise())
    weights = patient_weights(PATIENTS, 2000, seed=0)[study.owner]
    benchmark.group = "AUROC under 2,000 resamples"
    if form == "milbench":
        values = benchmark(auroc, study.targets, scores, weights)[0]
    else:
        values = benchmark(lambda: [roc_auc_score(study.targets, scores[0], sample_weight=w) for w in weights.T])
    assert values[-1] == pytest.approx(roc_auc_score(study.targets, scores[0], sample_weight=weights[:, -1]))


@pytest.mark.parametrize("scale", [1, 10])
def test_whole_report(benchmark, scale, tmp_path):
    aggregators = {f"aggregator-{index}": index / 20 for index in range(7)}
    table = grid(aggregators, scale * PATIENTS, seeds=5, labels=["IM", "HP", "AT"], magnifications=["10x", "40x"])
    table.to_csv(tmp_path / "predictions.csv", index=False)
    benchmark.group = "whole report, in a new process"
    command = [sys.executable, "-c", REPORT, tmp_path / "predictions.csv"]
    peak_kb = benchmark.pedantic(subprocess.check_output, [command], rounds=3 if scale == 1 else 1)
    benchmark.extra_info["peak_mb"] = int(peak_kb) // 1024
    slides = table.loc[table["part"] == "test", "slide_id"].nunique()
    print(f"{slides} test slides: a peak of {int(peak_kb) // 1024} MB")
    assert (tmp_path / "report/report.html").exists()
