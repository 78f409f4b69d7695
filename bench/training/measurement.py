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
    """Peaks since construction, in megabytes. On a CPU they are of resident memory, and None outside Linux."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._on_gpu = device, device.type == "cuda"
        if self._on_gpu:
            torch.cuda.reset_peak_memory_stats(device)
        else:
            with suppress(OSError):
                Path("/proc/self/clear_refs").write_text("5")
        self._before = self._peak() or 0

    def added_megabytes(self) -> float | None:
        peak = self._peak()
        return None if peak is None else peak - self._before

    def reserved_megabytes(self) -> float | None:
        """All that the process held: PyTorch's cache included on CUDA, and Python and the libraries on a CPU."""
        return torch.cuda.max_memory_reserved(self._device) / 2**20 if self._on_gpu else self._peak()

    def megabytes(self) -> float | None:
        """For a run: tensors beyond the resident features on CUDA, the whole process on a CPU."""
        return self.added_megabytes() if self._on_gpu else self._peak()

    def _peak(self) -> float | None:
        if self._on_gpu:
            return torch.cuda.max_memory_allocated(self._device) / 2**20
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
