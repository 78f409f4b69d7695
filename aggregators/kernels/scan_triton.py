"""The selective scan on CUDA.

One bag cannot fill a GPU with channels alone, so time is split too: every chunk is first summarised
from a zero state, a short sequential pass carries the state across chunks, and then all chunks are
scanned at once. The backward pass does the same from the other end. There are no atomics.

Tiles are [time, channel, state]. Steps past the end load as zero, which leaves the state unchanged.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

CHUNK = 32
CHANNELS = 8
"""Channels in a tile."""
TILES = 8
"""Tiles that one backward program works through, which divides the partial sums over channels."""


@triton.jit
def _compose(factor_a: tl.tensor, term_a: tl.tensor, factor_b: tl.tensor, term_b: tl.tensor) -> tuple[tl.tensor, ...]:
    return factor_a * factor_b, term_a * factor_b + term_b


@triton.jit
def _load(
    matrix: tl.tensor, rows: tl.tensor, row_count: tl.tensor, columns: tl.tensor, column_count: tl.tensor
) -> tl.tensor:
    inside = (rows[:, None] < row_count) & (columns[None, :] < column_count)
    return tl.load(matrix + rows[:, None] * column_count + columns[None, :], inside, 0.0).to(tl.float32)


@triton.jit
def _store(
    matrix: tl.tensor,
    rows: tl.tensor,
    row_count: tl.tensor,
    columns: tl.tensor,
    column_count: tl.tensor,
    values: tl.tensor,
) -> None:
    inside = (rows[:, None] < row_count) & (columns[None, :] < column_count)
    tl.store(matrix + rows[:, None] * column_count + columns[None, :], values, inside)


@triton.jit
def _locate(length: tl.tensor, CHUNK: tl.constexpr) -> tuple[tl.tensor, ...]:
    """This program's chunk, and its rows and their bound in a [batch · length, ...] matrix."""
    chunk = tl.program_id(0).to(tl.int64)
    chunks = tl.cdiv(length, CHUNK)
    bag_start = chunk // chunks * length
    return chunk, bag_start + chunk % chunks * CHUNK + tl.arange(0, CHUNK), bag_start + length


@triton.jit
def _scan_tile(start: tl.tensor, step: tl.tensor, a: tl.tensor, pushed: tl.tensor) -> tl.tensor:
    factors, terms = tl.associative_scan((tl.exp(step[:, :, None] * a[None, :, :]), pushed), 0, _compose)
    return factors * start[None, :, :] + terms


@triton.jit
def summarise_chunks(
    signal: tl.tensor,
    steps: tl.tensor,
    decay: tl.tensor,
    mixer: tl.tensor,
    summaries: tl.tensor,
    spans: tl.tensor,
    length: tl.tensor,
    channels: tl.tensor,
    size: tl.tensor,
    BACKWARD: tl.constexpr,
    CHUNK: tl.constexpr,
    CHANNELS: tl.constexpr,
    STATE: tl.constexpr,
) -> None:
    """What a chunk adds to the state that leaves it (backward: to the entering state's gradient)."""
    chunk, rows, end = _locate(length, CHUNK)
    e, s = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS), tl.arange(0, STATE)
    step, value = _load(steps, rows, end, e, channels), _load(signal, rows, end, e, channels)
    if BACKWARD:
        elapsed = tl.cumsum(step, 0)
    else:
        elapsed = tl.cumsum(step, 0, reverse=True) - step
        value = value * step
    factors = tl.exp(elapsed[:, :, None] * _load(decay, e, channels, s, size)[None, :, :])
    summary = tl.sum(factors * value[:, :, None] * _load(mixer, rows, end, s, size)[:, None, :], 0)
    _store(summaries + chunk * channels * size, e, channels, s, size, summary)
    tl.store(spans + chunk * channels + e, tl.sum(step, 0), e < channels)


@triton.jit
def carry_across_chunks(
    summaries: tl.tensor,
    spans: tl.tensor,
    decay: tl.tensor,
    carried: tl.tensor,
    chunks: tl.tensor,
    channels: tl.tensor,
    size: tl.tensor,
    BACKWARD: tl.constexpr,
    CHANNELS: tl.constexpr,
    STATE: tl.constexpr,
) -> None:
    """The state that enters each chunk (backward: the gradient of the state that leaves it)."""
    e, s = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS), tl.arange(0, STATE)
    a = _load(decay, e, channels, s, size)
    state = tl.zeros((CHANNELS, STATE), tl.float32)
    for i in range(chunks):
        chunk = tl.program_id(0).to(tl.int64) * chunks + (chunks - 1 - i if BACKWARD else i)
        _store(carried + chunk * channels * size, e, channels, s, size, state)
        span = tl.load(spans + chunk * channels + e, e < channels, 0.0)
        summary = _load(summaries + chunk * channels * size, e, channels, s, size)
        state = tl.exp(span[:, None] * a) * state + summary


@triton.jit
def scan_chunks(
    inputs: tl.tensor,
    steps: tl.tensor,
    decay: tl.tensor,
    write: tl.tensor,
    read: tl.tensor,
    skip: tl.tensor,
    chunk_states: tl.tensor,
    outputs: tl.tensor,
    length: tl.tensor,
    channels: tl.tensor,
    size: tl.tensor,
    CHUNK: tl.constexpr,
    CHANNELS: tl.constexpr,
    STATE: tl.constexpr,
) -> None:
    chunk, rows, end = _locate(length, CHUNK)
    e, s = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS), tl.arange(0, STATE)
    u, step = _load(inputs, rows, end, e, channels), _load(steps, rows, end, e, channels)
    start = _load(chunk_states + chunk * channels * size, e, channels, s, size)
    pushed = (step * u)[:, :, None] * _load(write, rows, end, s, size)[:, None, :]
    states = _scan_tile(start, step, _load(decay, e, channels, s, size), pushed)
    y = tl.sum(states * _load(read, rows, end, s, size)[:, None, :], 2)
    _store(outputs, rows, end, e, channels, y + u * tl.load(skip + e, e < channels, 0.0)[None, :])


@triton.jit
def scan_chunks_backward(
    inputs: tl.tensor,
    steps: tl.tensor,
    decay: tl.tensor,
    write: tl.tensor,
    read: tl.tensor,
    skip: tl.tensor,
    gradient: tl.tensor,
    chunk_states: tl.tensor,
    d_chunk_states: tl.tensor,
    d_inputs: tl.tensor,
    d_steps: tl.tensor,
    d_decay: tl.tensor,
    d_write: tl.tensor,
    d_read: tl.tensor,
    d_skip: tl.tensor,
    length: tl.tensor,
    channels: tl.tensor,
    size: tl.tensor,
    TILES: tl.constexpr,
    CHUNK: tl.constexpr,
    CHANNELS: tl.constexpr,
    STATE: tl.constexpr,
) -> None:
    chunk, rows, end = _locate(length, CHUNK)
    s = tl.arange(0, STATE)
    b, c = _load(write, rows, end, s, size)[:, None, :], _load(read, rows, end, s, size)[:, None, :]
    d_b, d_c = tl.zeros((CHUNK, STATE), tl.float32), tl.zeros((CHUNK, STATE), tl.float32)
    next_rows = tl.where(tl.arange(0, CHUNK) < CHUNK - 1, rows + 1, end)
    offset = chunk * channels * size
    for tile in range(TILES):
        e = (tl.program_id(1) * TILES + tile) * CHANNELS + tl.arange(0, CHANNELS)
        u, step = _load(inputs, rows, end, e, channels), _load(steps, rows, end, e, channels)
        d_y, a = _load(gradient, rows, end, e, channels), _load(decay, e, channels, s, size)
        pushed = (step * u)[:, :, None] * b
        states = _scan_tile(_load(chunk_states + offset, e, channels, s, size), step, a, pushed)
        next_factors = tl.exp(_load(steps, next_rows, end, e, channels)[:, :, None] * a[None, :, :])
        factors, terms = tl.associative_scan((next_factors, d_y[:, :, None] * c), 0, _compose, reverse=True)
        d_states = factors * _load(d_chunk_states + offset, e, channels, s, size)[None, :, :] + terms
        d_exponent = d_states * (states - pushed)
        d_pushed = tl.sum(d_states * b, 2)
        d = tl.load(skip + e, e < channels, 0.0)
        _store(d_inputs, rows, end, e, channels, d_pushed * step + d_y * d[None, :])
        _store(d_steps, rows, end, e, channels, d_pushed * u + tl.sum(d_exponent * a[None, :, :], 2))
        _store(d_decay + offset, e, channels, s, size, tl.sum(d_exponent * step[:, :, None], 0))
        tl.store(d_skip + chunk * channels + e, tl.sum(d_y * u, 0), e < channels)
        d_b += tl.sum(d_states * (step * u)[:, :, None], 1)
        d_c += tl.sum(states * d_y[:, :, None], 1)
    group, groups = tl.program_id(1), tl.num_programs(1)
    _store(d_write, rows * groups + group, end * groups, s, size, d_b)
    _store(d_read, rows * groups + group, end * groups, s, size, d_c)


def _carried(signal: Tensor, steps: Tensor, decay: Tensor, mixer: Tensor, *, backward: bool) -> Tensor:
    """What flows into each chunk from those before it (backward: after it), [batch · chunks, E, S]."""
    (batch, length, channels), size = signal.shape, decay.shape[1]
    chunks, tiles = triton.cdiv(length, CHUNK), triton.cdiv(channels, CHANNELS)
    summaries, spans = (decay.new_empty(batch * chunks, channels, size), decay.new_empty(batch * chunks, channels))
    carried, state = torch.empty_like(summaries), triton.next_power_of_2(size)
    summarise_chunks[batch * chunks, tiles](
        signal, steps, decay, mixer, summaries, spans, length, channels, size, backward, CHUNK, CHANNELS, state
    )
    carry_across_chunks[batch, tiles](
        summaries, spans, decay, carried, chunks, channels, size, backward, CHANNELS, state
    )
    return carried


def forward(*operands: Tensor) -> tuple[Tensor, Tensor]:
    inputs, steps, decay, write, _, _ = operands
    (_, length, channels), size = inputs.shape, decay.shape[1]
    outputs = torch.empty_like(inputs)
    with torch.cuda.device_of(inputs):
        chunk_states = _carried(inputs, steps, decay, write, backward=False)
        scan_chunks[len(chunk_states), triton.cdiv(channels, CHANNELS)](
            *operands, chunk_states, outputs, length, channels, size, CHUNK, CHANNELS, triton.next_power_of_2(size)
        )
    return outputs, chunk_states


def backward(gradient: Tensor, chunk_states: Tensor, *operands: Tensor) -> tuple[Tensor, ...]:
    inputs, steps, decay, _, read, _ = operands
    (batch, length, channels), size = inputs.shape, decay.shape[1]
    groups = triton.cdiv(channels, CHANNELS * TILES)
    d_inputs, d_steps = torch.empty_like(inputs), torch.empty_like(steps)
    d_write, d_read = (decay.new_empty(batch, length, groups, size) for _ in range(2))
    d_decay, d_skip = torch.empty_like(chunk_states), decay.new_empty(len(chunk_states), channels)
    with torch.cuda.device_of(inputs):
        d_chunk_states = _carried(gradient, steps, decay, read, backward=True)
        scan_chunks_backward[len(chunk_states), groups](
            *operands,
            gradient,
            chunk_states,
            d_chunk_states,
            d_inputs,
            d_steps,
            d_decay,
            d_write,
            d_read,
            d_skip,
            length,
            channels,
            size,
            TILES,
            CHUNK,
            CHANNELS,
            triton.next_power_of_2(size),
            num_warps=8,
        )
    return d_inputs, d_steps, d_decay.sum(0), d_write.sum(2), d_read.sum(2), d_skip.sum(0)
