"""Padded batches from the feature stores of one feature set."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from milbench.aggregators import Bags
from milbench.datasets.features.store import Store, StoredBag
from milbench.training.device import synchronize

_MAX_BAGS = 32
_MAX_PATCHES = {"cpu": 4096, "cuda": 65_536}
_RESIDENT_SHARE = 0.5
"""Features stay on a GPU if they take no more than this share of its free memory."""


def capacity_for(length: int, *, few_shapes: bool) -> int:
    """A padded length. On a CPU it only lets compiled kernels be used again; each shape on CUDA costs a graph."""
    step = max(256, (1 << length.bit_length() - 1) // (2 if length < 4096 else 4)) if few_shapes else 16
    return -(-length // step) * step


@dataclass(frozen=True)
class PatchCap:
    """At most `limit` patches of a bag, drawn anew each time and kept in their order."""

    limit: int
    random: np.random.RandomState


class BagLoader:
    """A bag is one or more slides, end to end. Several stores hold aligned patches, laid side by side."""

    def __init__(
        self, stores: Sequence[Store], members: Sequence[Sequence[str]], device: torch.device, *, resident: bool = True
    ) -> None:
        self.device, self.few_shapes = device, device.type == "cuda"
        self.batch_patches = _MAX_PATCHES[device.type]
        self.dims = [store.dim for store in stores]
        self._pieces = [[[store.bags[slide] for slide in slides] for slides in members] for store in stores]
        self._lengths = [sum(piece.length for piece in pieces) for pieces in self._pieces[0]]
        # torch warns that the maps are read-only. They are only ever copied from.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            self._sources = [torch.from_numpy(store.rows) for store in stores]
        size = sum(source.nbytes for source in self._sources)
        if resident and device.type == "cuda" and size <= _RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]:
            self._sources = [source.to(device) for source in self._sources]
        self._prefetch = torch.cuda.Stream(device) if self._sources[0].device != device else None
        self._device_lengths = torch.tensor(self._lengths, device=device)
        synchronize(device)

    def group(self, bags: Sequence[int], cap: PatchCap | None = None) -> list[list[int]]:
        """Divide bags into batches of similar length. The result depends on those bags alone."""
        batches: list[list[int]] = []
        for length, bag in sorted((self.length(bag, cap), bag) for bag in bags):
            if batches and len(batches[-1]) < min(_MAX_BAGS, self.batch_patches // length):
                batches[-1].append(bag)
            else:
                batches.append([bag])
        return [part for batch in batches for part in _powers_of_two(batch)] if self.few_shapes else batches

    def batch(self, bags: Sequence[int], dtype: torch.dtype, cap: PatchCap | None = None) -> Bags:
        lengths, home = [self.length(bag, cap) for bag in bags], self._sources[0].device
        shape = len(bags), capacity_for(max(lengths), few_shapes=self.few_shapes), sum(self.dims)
        features = torch.empty(shape, dtype=dtype, device=home, pin_memory=home != self.device)
        features[:, min(lengths) :] = 0
        for row, (bag, length) in enumerate(zip(bags, lengths, strict=True)):
            chosen = None
            if cap and length < self._lengths[bag]:
                chosen = np.sort(cap.random.permutation(self._lengths[bag])[:length])
            targets = features[row, :length].split(self.dims, dim=1)
            for source, pieces, target in zip(self._sources, self._pieces, targets, strict=True):
                self._copy(source, pieces[bag], chosen, target)
        counts = self.rows(self._device_lengths, bags)
        return Bags(self._prefetched(features), counts.clamp(max=cap.limit) if cap else counts)

    def rows(self, table: Tensor, rows: Sequence[int]) -> Tensor:
        """Rows of a table on the device, without waiting for it."""
        return table[rows[0] : rows[0] + 1] if len(rows) == 1 else table[self._upload(torch.tensor(rows))]

    def _prefetched(self, features: Tensor) -> Tensor:
        """The host runs ahead of the device, so a copy on a side stream overlaps the steps before it."""
        if self._prefetch is None:
            return features
        with torch.cuda.stream(self._prefetch):
            features = features.to(self.device, non_blocking=True)
        (stream := torch.cuda.current_stream(self.device)).wait_stream(self._prefetch)
        features.record_stream(stream)
        return features

    def length(self, bag: int, cap: PatchCap | None = None) -> int:
        return min(self._lengths[bag], cap.limit) if cap else self._lengths[bag]

    def _copy(self, source: Tensor, pieces: list[StoredBag], chosen: np.ndarray | None, target: Tensor) -> None:
        if chosen is not None:
            rows = torch.from_numpy(np.concatenate([piece.start + np.arange(piece.length) for piece in pieces])[chosen])
            target.copy_(source[self._upload(rows) if source.is_cuda else rows])
            return
        filled = 0
        for piece in pieces:
            target[filled : filled + piece.length] = source[piece.start : piece.start + piece.length]
            filled += piece.length

    def _upload(self, values: Tensor) -> Tensor:
        """Copy to the device without waiting for it."""
        return values.pin_memory().to(self.device, non_blocking=True) if self.device.type == "cuda" else values

    def moments(self, slides: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Each feature's mean and standard deviation over all the patches of `slides`."""
        # Measured from one patch, a constant feature has exactly no variance and a large offset costs no digits.
        origin = self.batch(slides[:1], torch.float64).features[0, 0]
        total, squares = torch.zeros_like(origin), torch.zeros_like(origin)
        for slide in slides:
            shifted = self.batch([slide], torch.float64).features[0, : self._lengths[slide]] - origin
            total += shifted.sum(0)
            squares += shifted.square().sum(0)
        count = sum(self._lengths[slide] for slide in slides)
        return origin + total / count, (squares / count - (total / count) ** 2).clamp(min=0).sqrt()


def _powers_of_two(batch: list[int]) -> list[list[int]]:
    head = 1 << len(batch).bit_length() - 1
    return [batch[:head], *(_powers_of_two(batch[head:]) if batch[head:] else [])]
