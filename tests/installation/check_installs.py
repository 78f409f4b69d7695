"""milbench works outside its checkout however it was installed. Run with `tox -e installs`."""

import csv
import subprocess
import venv
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, with_pip=True)
    subprocess.run([folder / "bin/pip", "install", "-q", "datasets"], check=True)
    return folder / "bin"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_demo_runs_beside_hugging_face_datasets(programs, source, tmp_path):
    def call(program, *arguments):
        subprocess.run([programs / program, *arguments], cwd=tmp_path, check=True)

    call("pip", "uninstall", "-qy", "milbench")
    if source == "wheel":
        call("pip", "wheel", "-q", "--no-deps", CHECKOUT)
    call("pip", "install", "-q", next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{CHECKOUT.as_uri()}")
    call("python", "-c", "import datasets, milbench.datasets; datasets.Dataset.from_dict({'a': [1]})")
    call("milbench", "demo")
    with (tmp_path / "milbench-demo/report/runs.csv").open() as runs:
        assert {run["status"] for run in csv.DictReader(runs)} == {"finished"}
