"""Mamba's selective scan, with one kernel for CPUs and one for CUDA.

Both are deterministic and linear in time. They keep the state once per chunk of steps and recompute
it in the backward pass, so no [N, channels, state] tensor ever exists.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from milbench.aggregators.errors import AggregatorError

MAMBA_SSM = "mamba-ssm"


class _SelectiveScan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: str, *operands: Tensor) -> Tensor:
        # Imported on first use: numba is slow to load, and Triton ships only with torch's CUDA builds.
        ctx.kernel = import_module(f"{__name__}.{kernel}")
        operands = tuple(operand.detach().contiguous() for operand in operands)
        results: tuple[Tensor, Tensor] = ctx.kernel.forward(*operands)
        outputs, chunk_states = results
        ctx.save_for_backward(chunk_states, *operands)
        return outputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.kernel.backward(gradient.contiguous(), *ctx.saved_tensors)


def scan_kernel(choice: str, device: torch.device, *, training: bool) -> str:
    """The kernels agree, so weights that were trained with mamba-ssm can predict without it."""
    if choice == MAMBA_SSM and device.type == "cuda" and find_spec("mamba_ssm"):
        return MAMBA_SSM
    if choice == MAMBA_SSM and training:
        raise AggregatorError(
            'scan = "mamba-ssm" needs a CUDA device and `pip install --no-build-isolation ".[mamba]"`. '
            "Remove the option to use the built-in scan."
        )
    return "scan_triton" if device.type == "cuda" else "scan_numba"


def selective_scan(
    inputs: Tensor, steps: Tensor, decay: Tensor, write: Tensor, read: Tensor, skip: Tensor, kernel: str | None = None
) -> Tensor:
    """h ← exp(Δ A) h + Δ B u and y = C · h + D u, with the state h in float32.

    inputs u and steps Δ ≥ 0 are [B, N, E]; decay A ≤ 0 is [E, S]; write B and read C are [B, N, S];
    skip D is [E]. By default the device chooses the kernel.
    """
    outputs: Tensor
    if kernel == MAMBA_SSM:
        from mamba_ssm.ops.selective_scan_interface import selective_scan_fn

        u, delta, b, c = (each.mT.contiguous() for each in (inputs, steps, write, read))
        outputs = selective_scan_fn(u, delta, decay, b, c, skip).mT
    else:
        kernel = kernel or scan_kernel("built-in", inputs.device, training=False)
        outputs = _SelectiveScan.apply(kernel, inputs, steps, decay, write, read, skip)
    return outputs
