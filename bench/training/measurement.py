"""What a run used, and what it ran on."""

import platform
import re
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

_PACKAGES = ["milbench", "torch", "numpy", "numba", "nystrom-attention", "optuna", "torch-geometric"]


class PeakMemory:
    """The peak since construction: tensors beyond the resident features on CUDA, the process's RSS on a CPU."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)
            self._resident = torch.cuda.memory_allocated(device)
        else:
            with suppress(OSError):
                Path("/proc/self/clear_refs").write_text("5")

    def megabytes(self) -> float | None:
        """None on a CPU outside Linux."""
        if self._device.type == "cuda":
            return (torch.cuda.max_memory_allocated(self._device) - self._resident) / 2**20
        peak = _proc_field("self/status", "VmHWM")
        return int(peak.split()[0]) / 2**10 if peak else None


@cache
def environment(device: torch.device) -> dict[str, Any]:
    if device.type == "cuda":
        hardware = torch.cuda.get_device_name(device)
    else:
        hardware = _proc_field("cpuinfo", "model name") or platform.processor()
    return {
        "device": device.type,
        "hardware": hardware,
        "platform": platform.platform(),
        "python": platform.python_version(),
        "cuda": torch.version.cuda,
        "packages": {package: version(package) for package in _PACKAGES},
    }


def _proc_field(file: str, name: str) -> str | None:
    with suppress(OSError):
        if match := re.search(rf"^{name}\s*:\s*(.+)$", Path("/proc", file).read_text(), re.MULTILINE):
            return match[1]
    return None
