"""Floating-point operations in matrix products, convolutions and attention. A multiply-add counts as two."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

Shape = Sequence[int]


def count_flops(work: Callable[[], object]) -> int:
    from torch.utils import flop_counter

    def attention(queries: Shape, keys: Shape, values: Shape, *rest: Any, **named: Any) -> int:
        return 2 * math.prod(queries[:-1]) * keys[-2] * (queries[-1] + values[-1])

    def attention_backward(gradient: Shape, *rest: Any, **named: Any) -> int:
        return 2 * attention(*rest)

    def convolution_backward(gradient: Shape, inputs: Shape, weight: Shape, *rest: Any, **named: Any) -> int:
        return 2 * math.prod(gradient) * math.prod(weight[1:]) * sum(rest[-1][:2])

    aten = torch.ops.aten
    # PyTorch's counter lacks the CPU's fused attention, and counts a grouped convolution's gradient as a dense one's.
    formulas = {
        aten._scaled_dot_product_flash_attention_for_cpu: attention,
        aten._scaled_dot_product_flash_attention_for_cpu_backward: attention_backward,
        aten.convolution_backward: convolution_backward,
    }
    with flop_counter.FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        work()
    return int(counter.get_total_flops())
