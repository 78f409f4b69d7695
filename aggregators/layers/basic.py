"""Linear maps, norms and convolutions that compute in their input's dtype.

Autocast would also cast the weights of the bag-level layers, which see a handful of rows: for those the
cast costs more than the product, and float32 is wanted anyway.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_LARGE_PRODUCT = 2**26


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if x.is_cpu and x.dtype == torch.float32 and x.numel() * len(weight) >= _LARGE_PRODUCT:
        # As a 1×1 convolution the product goes to oneDNN, which is up to twice as fast as MKL on AMD processors.
        image = x.reshape(1, -1, 1, x.shape[-1]).permute(0, 3, 1, 2)
        return F.conv2d(image, weight[:, :, None, None], bias).permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)
    return F.linear(x, weight.to(x.dtype), None if bias is None else bias.to(x.dtype))


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def normalize(x: Tensor) -> Tensor:
    """LayerNorm without its gain and bias."""
    return F.layer_norm(x, x.shape[-1:])


class LayerNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        if x.dtype == self.weight.dtype:
            return super().forward(x)
        # The fused CPU kernel would add up the gain's gradient over all patches in bf16.
        return torch.addcmul(self.bias.to(x.dtype), normalize(x), self.weight.to(x.dtype))


class _DepthwiseOnOneImage(torch.autograd.Function):
    """The kernel's gradient is the image convolved with the output's gradient. oneDNN does that 5 times faster."""

    @staticmethod
    def forward(ctx: Any, image: Tensor, weight: Tensor, bias: Tensor | None, padding: tuple[int, int]) -> Tensor:
        ctx.save_for_backward(image, weight)
        ctx.padding, ctx.has_bias = padding, bias is not None
        return F.conv2d(image, weight, bias, padding=padding, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor | None, None]:
        image, weight = ctx.saved_tensors
        d_image = F.conv_transpose2d(gradient, weight, padding=ctx.padding, groups=len(weight))
        d_weight = F.conv2d(image, gradient.transpose(0, 1), padding=ctx.padding, groups=len(weight)).transpose(0, 1)
        return d_image, d_weight, gradient.sum((0, 2, 3)) if ctx.has_bias else None, None


def depthwise_conv(grid: Tensor, weight: Tensor, bias: Tensor | None, padding: tuple[int, int]) -> Tensor:
    """Convolve each channel of `grid` [B, H, W, C] with its own kernel in `weight` [C, 1, h, w]."""
    # oneDNN's bf16 backward pass is 6 to 8 times slower than its float32 one for these kernels.
    dtype = weight.dtype if grid.is_cpu else grid.dtype
    operands = grid.to(dtype).permute(0, 3, 1, 2), weight.to(dtype), None if bias is None else bias.to(dtype)
    convolved: Tensor
    if grid.is_cpu and len(grid) == 1 and min(weight.shape[2:]) > 1:
        convolved = _DepthwiseOnOneImage.apply(*operands, padding)
    else:
        convolved = F.conv2d(*operands, padding=padding, groups=len(weight))
    return convolved.permute(0, 2, 3, 1).to(grid.dtype)
