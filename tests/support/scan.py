"""Checks of the scan kernels, importable by the separate processes that Triton needs."""

from itertools import product

import torch

from milbench.aggregators.kernels import selective_scan
from plain.sequences import scan as plain_scan
from support.models import assert_equivalent


def random_operands(shape):
    batch, length, channels, size = shape
    operands = (
        torch.randn(batch, length, channels),
        torch.nn.functional.softplus(2 * torch.randn(batch, length, channels) - 3),
        -(1.5 * torch.randn(channels, size)).exp(),
        torch.randn(batch, length, size),
        torch.randn(batch, length, size),
        torch.randn(channels),
    )
    return [operand.requires_grad_() for operand in operands]


def check_kernel(kernel, shape, device):
    torch.manual_seed(0)
    operands, upstream = random_operands(shape), torch.randn(shape[:3])
    expected = plain_scan(*operands)
    actual = selective_scan(*(operand.to(device) for operand in operands), kernel=kernel).cpu()
    assert_equivalent(actual, expected)
    assert_equivalent(*(dict(enumerate(torch.autograd.grad(y, operands, upstream))) for y in (actual, expected)))


def compile_triton_kernels(architecture):
    import triton
    from triton.backends.compiler import GPUTarget

    from milbench.aggregators.kernels import scan_triton as kernels

    sizes = {"CHUNK": kernels.CHUNK, "CHANNELS": kernels.CHANNELS, "TILES": kernels.TILES, "STATE": 16}
    per_patch = {"signal", "mixer", "inputs", "steps", "write", "read", "outputs", "gradient", "d_inputs", "d_steps"}
    types = dict.fromkeys(["length", "chunks", "channels", "size"], "i32") | dict.fromkeys(per_patch, "*bf16")
    launched = (
        kernels.summarise_chunks,
        kernels.carry_across_chunks,
        kernels.scan_chunks,
        kernels.scan_chunks_backward,
    )
    # A launch turns any integer argument that equals 1 into a constant.
    for kernel, backward, ones in product(launched, [False, True], [{}, {"length": 1, "chunks": 1}]):
        assert not any(parameter.annotation_type for parameter in kernel.params), "a launch would use these types"
        known = sizes | ones | {"BACKWARD": backward}
        constants = {name: value for name, value in known.items() if name in kernel.arg_names}
        signature = {name: "constexpr" if name in constants else types.get(name, "*fp32") for name in kernel.arg_names}
        source = triton.compiler.ASTSource(kernel, signature, constants)
        compiled = triton.compile(source, target=GPUTarget("cuda", architecture, 32))
        assert compiled.asm["cubin"]
        assert "atom." not in compiled.asm["ptx"], "atomics would make the scan non-deterministic"
