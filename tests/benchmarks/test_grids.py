"""Whole grids through `milbench run`, beside the usual loop, the careful loop and torchmil.

All are compared in training bags per second of wall time, validation and testing included. milbench's time is the
whole command's, from Python's start and reading the files to the report. A baseline's runs follow one another at one
pace, so one warm run is timed, without start-up.
"""

import os
import time
from pathlib import Path
from statistics import geometric_mean

import pandas as pd
import pytest
import torch

from baselines.loops import LOOPS, PEER_MODELS
from support.workloads import HEADLINE, command, log_normal, training_bags, write_bags, write_study

CPU_EPOCHS = {
    "abmil": 30,
    "clam-sb": 30,
    "acmil": 40,
    "dsmil": 100,
    "qlabelmil": 25,
    "dq-mil-sd": 8,
    "transmil": 4,
    "mambamil": 3,
}
"""About half a minute each."""


def baseline_rates(name, folder, dim, device, warm_up, loops=LOOPS):
    rates = {}
    for loop in loops:
        if loop != "torchmil" or name in PEER_MODELS:
            prepare = LOOPS[loop]
            prepare(name, warm_up, dim, device)(1)
            run, started = prepare(name, folder, dim, device), time.perf_counter()
            run(1)
            rates[loop] = training_bags(folder) / (time.perf_counter() - started)
    return rates


def milbench_rate(folder, out, names, seeds, epochs, device, extra=""):
    study, started = write_study(folder, names, seeds, epochs, extra), time.perf_counter()
    command("run", study, "--out", out, "--device", device.type)
    return len(names) * seeds * epochs * training_bags(folder) / (time.perf_counter() - started)


def compare(benchmark, figures, ours, baselines):
    rates = benchmark.pedantic(ours, rounds=1)
    figures.update({f"{loop} bags/s": rate for loop, rate in (baselines | rates).items()})
    figures.update({f"{form} / {loop}": rates[form] / rate for form in rates for loop, rate in baselines.items()})


@pytest.mark.parametrize("name", CPU_EPOCHS)
def test_epochs_on_a_cpu(benchmark, figures, name, tmp_path):
    dim, device = 1280, torch.device("cpu")
    folder, small = (
        write_bags(tmp_path / "bags", log_normal(20, 3100), dim),
        write_bags(tmp_path / "small", [50] * 10, dim),
    )

    def ours():
        return {
            form: milbench_rate(folder, tmp_path / form, [name], 2, CPU_EPOCHS[name], device, f'precision = "{form}"')
            for form in ("auto", "fp32")
        }

    compare(benchmark, figures, ours, baseline_rates(name, folder, dim, device, small))


@pytest.mark.real_data
def test_a_grid_of_tiny_bags(benchmark, figures, tmp_path):
    """TCGA lung, with the aggregators that torchmil has. A baseline's rate is that of its whole grid."""
    source, folder, device = (
        Path(os.environ["MILBENCH_TEST_DATA"], "tcga").resolve(),
        tmp_path / "lung",
        torch.device("cpu"),
    )
    folder.mkdir()
    (folder / "features").symlink_to(source / "features")
    table = pd.read_csv(source / "lung.csv")
    table.assign(label=(table["label"] == "LUSC").astype(int)).to_csv(folder / "labels.csv", index=False)
    small = write_bags(tmp_path / "small", [50] * 10, 192)
    each = pd.DataFrame(
        {name: baseline_rates(name, folder, 192, device, small, ["usual", "torchmil"]) for name in PEER_MODELS}
    )

    def ours():
        rates = {"milbench": milbench_rate(folder, tmp_path / "out", PEER_MODELS, 2, 5, device)}
        return rates | {"without transmil": milbench_rate(folder, tmp_path / "rest", PEER_MODELS[:3], 4, 10, device)}

    rates = benchmark.pedantic(ours, rounds=1)
    for form, names in ("milbench", PEER_MODELS), ("without transmil", PEER_MODELS[:3]):
        figures[f"{form} bags/s"] = rates[form]
        figures.update(
            {f"{form} / {loop}": rates[form] * float((1 / row[names]).mean()) for loop, row in each.iterrows()}
        )


@pytest.mark.cuda
def test_grids_on_a_gpu(benchmark, figures, tmp_path):
    dim, device = 1536, torch.device("cuda")
    folder, small = (
        write_bags(tmp_path / "bags", log_normal(100, 5200), dim),
        write_bags(tmp_path / "small", [50] * 10, dim),
    )
    baselines = pd.DataFrame({name: baseline_rates(name, folder, dim, device, small) for name in HEADLINE})
    torch.cuda.empty_cache()

    def ours():
        return pd.Series({name: milbench_rate(folder, tmp_path / name, [name], 8, 15, device) for name in HEADLINE})

    ratios = benchmark.pedantic(ours, rounds=1) / baselines
    for loop, row in ratios.iterrows():
        figures[f"geometric mean / {loop}"] = geometric_mean(row.dropna())
        figures.update({f"{name} / {loop}": float(ratio) for name, ratio in row.dropna().items()})
