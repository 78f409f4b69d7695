"""The selective scan on a CPU.

Each task scans one bag's block of channels from end to end. Its state stays in the L1 cache, and every
inner loop runs over the block's channels, which the compiler turns into vector instructions.
"""

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

Floats = NDArray[np.float32]

_LANES = 64
_CHUNK = 32
_ZERO = np.float32(0)
# Not "nnan" or "ninf": a diverging model must still come out as NaN.
_FAST_MATH = {"contract", "reassoc", "nsz"}


@numba.njit(inline="always")
def _exp(x: np.float32) -> np.float32:
    """exp(x) for x ≤ 0, to float32 accuracy. Unlike libm's, it vectorises."""
    power = x * np.float32(1.4426950408889634)
    power = np.float32(-100) if power < np.float32(-100) else power
    whole = np.rint(power)
    rest = (power - whole) * np.float32(0.6931471805599453)
    series = np.float32(1 / 24) + rest * (np.float32(1 / 120) + rest * np.float32(1 / 720))
    series = np.float32(1) + rest * (np.float32(1 / 2) + rest * (np.float32(1 / 6) + rest * series))
    two_to_the_whole = np.int32((np.int32(whole) + 127) << 23).view(np.float32)
    return np.float32((np.float32(1) + rest * series) * two_to_the_whole)


@numba.njit(parallel=True, fastmath=_FAST_MATH, cache=True)
def _scan(
    inputs: Floats, steps: Floats, decay: Floats, write: Floats, read: Floats, skip: Floats
) -> tuple[Floats, Floats]:
    batch, length, blocks, _ = inputs.shape
    size = write.shape[2]
    outputs = np.empty_like(inputs)
    chunk_states = np.empty((batch, blocks, (length + _CHUNK - 1) // _CHUNK, size, _LANES), np.float32)
    for task in numba.prange(batch * blocks):
        bag, block = np.int64(task) // blocks, np.int64(task) % blocks
        state = np.zeros((size, _LANES), np.float32)
        step, pushed, total = np.empty((3, _LANES), np.float32)
        for t in range(length):
            if t % _CHUNK == 0:
                for s in range(size):
                    for e in range(_LANES):
                        chunk_states[bag, block, t // _CHUNK, s, e] = state[s, e]
            for e in range(_LANES):
                step[e] = steps[bag, t, block, e]
                pushed[e] = step[e] * inputs[bag, t, block, e]
                total[e] = skip[block, e] * inputs[bag, t, block, e]
            for s in range(size):
                b, c = write[bag, t, s], read[bag, t, s]
                for e in range(_LANES):
                    h = _exp(step[e] * decay[block, s, e]) * state[s, e] + pushed[e] * b
                    state[s, e] = h
                    total[e] += c * h
            for e in range(_LANES):
                outputs[bag, t, block, e] = total[e]
    return outputs, chunk_states


@numba.njit(parallel=True, fastmath=_FAST_MATH, cache=True)
def _scan_backward(
    gradient: Floats,
    chunk_states: Floats,
    inputs: Floats,
    steps: Floats,
    decay: Floats,
    write: Floats,
    read: Floats,
    skip: Floats,
) -> tuple[Floats, Floats, Floats, Floats, Floats, Floats]:
    """Sums that cross tasks are returned in parts, so that no result depends on the thread count."""
    batch, length, blocks, _ = inputs.shape
    size = write.shape[2]
    d_inputs, d_steps = np.empty_like(inputs), np.empty_like(inputs)
    d_write = np.empty((blocks, batch, length, size), np.float32)
    d_read = np.empty_like(d_write)
    d_decay = np.zeros((batch, blocks, size, _LANES), np.float32)
    d_skip = np.zeros((batch, blocks, _LANES), np.float32)
    for task in numba.prange(batch * blocks):
        bag, block = np.int64(task) // blocks, np.int64(task) % blocks
        states = np.empty((_CHUNK + 1, size, _LANES), np.float32)
        factors = np.empty((_CHUNK, size, _LANES), np.float32)
        d_state = np.zeros((size, _LANES), np.float32)
        step, pushed, d_output, d_pushed, d_step = np.empty((5, _LANES), np.float32)
        for chunk in range(chunk_states.shape[2] - 1, -1, -1):
            start = chunk * _CHUNK
            count = min(_CHUNK, length - start)
            for s in range(size):
                for e in range(_LANES):
                    states[0, s, e] = chunk_states[bag, block, chunk, s, e]
            for i in range(count):
                t = start + i
                for e in range(_LANES):
                    step[e] = steps[bag, t, block, e]
                    pushed[e] = step[e] * inputs[bag, t, block, e]
                    d_output[e] = gradient[bag, t, block, e]
                for s in range(size):
                    b, d_c = write[bag, t, s], _ZERO
                    for e in range(_LANES):
                        factor = _exp(step[e] * decay[block, s, e])
                        h = factor * states[i, s, e] + pushed[e] * b
                        factors[i, s, e], states[i + 1, s, e] = factor, h
                        d_c += d_output[e] * h
                    d_read[block, bag, t, s] = d_c
            for i in range(count - 1, -1, -1):
                t = start + i
                for e in range(_LANES):
                    step[e] = steps[bag, t, block, e]
                    pushed[e] = step[e] * inputs[bag, t, block, e]
                    d_output[e] = gradient[bag, t, block, e]
                    d_pushed[e] = d_step[e] = _ZERO
                for s in range(size):
                    b, c, d_b = write[bag, t, s], read[bag, t, s], _ZERO
                    for e in range(_LANES):
                        d_h = d_state[s, e] + c * d_output[e]
                        d_state[s, e] = d_h * factors[i, s, e]
                        d_exponent = d_state[s, e] * states[i, s, e]
                        d_decay[bag, block, s, e] += d_exponent * step[e]
                        d_step[e] += d_exponent * decay[block, s, e]
                        d_pushed[e] += d_h * b
                        d_b += d_h * pushed[e]
                    d_write[block, bag, t, s] = d_b
                for e in range(_LANES):
                    u = inputs[bag, t, block, e]
                    d_inputs[bag, t, block, e] = d_pushed[e] * step[e] + d_output[e] * skip[block, e]
                    d_steps[bag, t, block, e] = d_pushed[e] * u + d_step[e]
                    d_skip[bag, block, e] += d_output[e] * u
    return d_inputs, d_steps, d_decay, d_write, d_read, d_skip


def _blocked(x: Tensor) -> Tensor:
    """[..., E] → float32 [..., blocks, lanes], with idle channels filling the last block."""
    idle = -x.shape[-1] % _LANES
    return torch.unflatten((F.pad(x, (0, idle)) if idle else x).float(), -1, (-1, _LANES))


def _arrays(inputs: Tensor, steps: Tensor, decay: Tensor, write: Tensor, read: Tensor, skip: Tensor) -> list[Floats]:
    numba.set_num_threads(min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS))
    decay = _blocked(decay.T).transpose(0, 1)
    tensors = _blocked(inputs), _blocked(steps), decay, write.float(), read.float(), _blocked(skip)
    return [tensor.contiguous().numpy() for tensor in tensors]


def forward(*operands: Tensor) -> tuple[Tensor, Tensor]:
    outputs, chunk_states = map(torch.from_numpy, _scan(*_arrays(*operands)))
    return outputs.flatten(2)[..., : operands[0].shape[-1]].to(operands[0].dtype), chunk_states


def backward(gradient: Tensor, chunk_states: Tensor, *operands: Tensor) -> tuple[Tensor, ...]:
    parts = _scan_backward(_blocked(gradient).numpy(), chunk_states.numpy(), *_arrays(*operands))
    d_inputs, d_steps, d_decay, d_write, d_read, d_skip = map(torch.from_numpy, parts)
    channels = gradient.shape[-1]
    return (
        d_inputs.flatten(2)[..., :channels],
        d_steps.flatten(2)[..., :channels],
        d_decay.sum(0).mT.flatten(0, 1)[:channels],
        d_write.sum(0),
        d_read.sum(0),
        d_skip.sum(0).flatten()[:channels],
    )
