"""Kills a grid at random moments. It runs as a script, so that it can fork before torch has started any thread."""

import os
import random
import signal
import sys
import time
from pathlib import Path

import optuna  # noqa: F401 (so that no child spends its life on imports)
import pandas as pd
import torch

import milbench
from milbench.grid.execution import run


def durable_work(out):
    """Each stored epoch's time, which no repetition would give again, and each finished run's stamp."""
    epochs = {
        (file.parent.name, member, epoch[0]): epoch[5]
        for file in out.glob("unfinished/*_seed*/checkpoint.pt")
        for member, state in torch.load(file)["states"].items()
        for epoch in state["curve"]
    }
    return epochs, {file: file.stat().st_mtime_ns for file in out.glob("runs/[!.]*/run.json")}


def assert_nothing_repeated(out, epochs, runs):
    for (name, member, epoch), seconds in epochs.items():
        curves = [rows for _, rows in pd.read_parquet(out / "runs" / name / "curve.parquet").groupby("label")]
        assert curves[member].set_index("epoch")["train_seconds"][epoch] == seconds
    assert all(file.stat().st_mtime_ns == stamp for file, stamp in runs.items())


def live(study, out, seconds=None):
    """Whether it was killed."""
    if (child := os.fork()) == 0:
        os._exit(len(run(study, out, device="cpu", workers=0, checkpoint_seconds=0, quiet=True).failures))
    if seconds is not None:
        time.sleep(seconds)
        os.kill(child, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return code != 0


def main(study, undisturbed, out, kills):
    torch.set_num_threads(1)
    milbench.run(study, undisturbed, device="cpu", workers=0, checkpoint_seconds=0, quiet=True)
    started = time.perf_counter()
    live(study, out.with_name("timed"))
    chance, whole, epochs, runs = random.Random(0), time.perf_counter() - started, {}, {}
    for _ in range(kills):
        assert live(study, out, chance.uniform(0, 1.6 * whole / kills))
        found = durable_work(out)
        epochs, runs = found[0] | epochs, found[1] | runs
    assert epochs, "no kill came after a checkpoint"
    assert runs, "no kill came after a finished run"
    live(study, out)
    assert_nothing_repeated(out, epochs, runs)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:4]), int(sys.argv[4]))
