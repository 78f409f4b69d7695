"""Mamba-1 blocks that read a bag in one or two orders."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from milbench.aggregators.kernels import scan_kernel, selective_scan
from milbench.aggregators.layers.basic import LayerNorm, Linear, depthwise_conv
from milbench.aggregators.layers.rows import Permutation


class ScanBranch(nn.Module):
    """Causal convolution, SiLU, then h ← exp(Δ A) h + Δ B u and y = C · h + D u, on [B, N, E]."""

    def __init__(self, channels: int, rank: int, state: int, kernel: int, scan: str) -> None:
        super().__init__()
        self.scan = scan
        self.sizes = [rank, state, state]
        self.conv = nn.Conv1d(channels, channels, kernel, groups=channels)
        self.select = Linear(channels, rank + 2 * state, bias=False)
        self.step = Linear(rank, channels)
        self.log_decay = nn.Parameter(torch.arange(1.0, state + 1).log().repeat(channels, 1))
        self.skip = nn.Parameter(torch.ones(channels))

    def forward(self, x: Tensor) -> Tensor:
        padding = (self.conv.kernel_size[0] - 1, 0)
        convolved = depthwise_conv(x[:, :, None], self.conv.weight[..., None], self.conv.bias, padding)
        inputs = F.silu(convolved[:, : x.shape[1], 0])
        low_rank, write, read = self.select(inputs).split(self.sizes, dim=-1)
        steps = F.softplus(self.step(low_rank))
        kernel = scan_kernel(self.scan, x.device, training=self.training)
        return selective_scan(inputs, steps, -self.log_decay.exp(), write, read, self.skip, kernel)


class MambaBlock(nn.Module):
    """A pre-norm residual block: one branch reads in order, and an optional second in another order."""

    def __init__(self, width: int, expand: int, state: int, kernel: int, scan: str, *, two_branches: bool) -> None:
        super().__init__()
        channels, rank = expand * width, -(-width // 16)
        self.norm = LayerNorm(width)
        self.in_proj = Linear(width, 2 * channels, bias=False)
        self.in_order = ScanBranch(channels, rank, state, kernel, scan)
        self.reordered = ScanBranch(channels, rank, state, kernel, scan) if two_branches else None
        self.out_proj = Linear(channels, width, bias=False)

    def forward(self, tokens: Tensor, mask: Tensor, order: Permutation | None) -> Tensor:
        # Padding is zeroed because the reordered branch scans through some of it.
        x, gate = self.in_proj(self.norm(tokens) * mask[..., None].to(tokens.dtype)).chunk(2, dim=-1)
        scanned = self.in_order(x)
        if self.reordered is not None and order is not None:
            scanned = scanned + order.undo(self.reordered(order.apply(x)))
        update: Tensor = self.out_proj(scanned * F.silu(gate))
        return tokens + update
