"""Extraction beside its encoder alone, and its memory on a slide of 100,000 × 100,000 px.

The encoder is ResNet-18, the fastest by name, so decoding weighs the most. Its weights are seeded, which changes no
time and needs no network. Run it with -s to see the figures.
"""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import pytest
import torch

from milbench.datasets.slides.finding import SlideFiles
from milbench.datasets.slides.tiling import Tiling
from support.slides import timm, write_huge_slide

encoders = pytest.importorskip("milbench.datasets.slides.encoders")
extraction = pytest.importorskip("milbench.datasets.slides.extraction")

PEAK = """
import sys, milbench
print(milbench.extract(*sys.argv[1:], 20, quiet=True, device="cpu").tiles)
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "seeded.pth"
    torch.save(timm.create_model("resnet18").state_dict(), path)
    return f"resnet18={path}"


def test_throughput(benchmark, backbone, device, tmp_path):
    """Extraction is timed from opening a JPEG-compressed slide to its finished files, in turns with the bare model."""
    tissue = 6144 if device.type == "cpu" else 30_000
    slides = SlideFiles([write_huge_slide(tmp_path / "a.tiff", 2 * tissue, tissue, (1, 4, 16), "jpeg")], [])
    encoder, shares = encoders.Encoder(backbone, device), []
    size = extraction.batch_size(device, 256, [encoder])
    batch = encoder.prepare(torch.randint(256, (size, 256, 256, 3), dtype=torch.uint8, device=device))

    @torch.inference_mode()
    def bare_rate(tiles):
        started = time.perf_counter()
        [encoder.model(batch) for _ in range(tiles // size)][-1].cpu()
        return tiles // size * size / (time.perf_counter() - started)

    def one_round():
        extractor = extraction.Extractor(
            out=tmp_path / str(len(shares)), tiling=Tiling(magnifications=[20]), device=device
        )
        cells, started = extractor.cells([encoder]), time.perf_counter()
        (outcome,) = extractor.run(slides, cells)
        rate, bare = outcome.tiles / (time.perf_counter() - started), bare_rate(outcome.tiles)
        print(f"{outcome.tiles} tiles: {rate:.1f} a second, against {bare:.1f} for the bare encoder")
        shares.append(rate / bare)
        return outcome

    bare_rate(4 * size)
    assert benchmark.pedantic(one_round, rounds=3).problem is None
    print(f"Extraction keeps {median(shares):.0%} of the encoder's throughput on {device}")


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads the peak memory as Linux reports it")
def test_memory(benchmark, backbone, tmp_path):
    slide = write_huge_slide(tmp_path / "a.tiff", 100_000, 4096, (1, 4, 16))
    command = [sys.executable, "-c", PEAK, slide, tmp_path / "job", backbone]
    tiles, kilobytes = map(int, benchmark.pedantic(subprocess.check_output, [command], {"cwd": tmp_path}).split())
    print(f"{tiles} tiles, with a peak of {kilobytes / 1024:.0f} MiB")
    assert tiles > 0
    assert kilobytes * 1024 < 2e9
