"""Padded batches from the feature stores of one feature set."""

import warnings
from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from milbench.aggregators import Bags
from milbench.datasets.store import Store

_BUCKET = 16
"""Capacities are multiples of this, so that kernels compiled for one shape are used again."""
_MAX_BAGS = 32
_MAX_PATCHES = {"cpu": 4096, "cuda": 65_536}
_RESIDENT_SHARE = 0.5
"""Features stay on a GPU if they take no more than this share of its free memory."""


class BagLoader:
    """Several stores hold aligned patches, and their features are laid side by side."""

    def __init__(self, stores: Sequence[Store], device: torch.device) -> None:
        self.device = device
        self.dims = [store.dim for store in stores]
        self._lengths = stores[0].lengths
        self._starts = [0, *accumulate(self._lengths)]
        # torch warns that the maps are read-only. They are only ever copied from.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            self._sources = [torch.from_numpy(store.rows) for store in stores]
        size = sum(source.nbytes for source in self._sources)
        if device.type == "cuda" and size <= _RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]:
            self._sources = [source.to(device) for source in self._sources]

    def group(self, slides: Sequence[int]) -> list[list[int]]:
        """Divide slides into batches of similar length. The result depends on those slides alone."""
        batches: list[list[int]] = []
        for slide in sorted(slides, key=lambda slide: (self._lengths[slide], slide)):
            room = min(_MAX_BAGS, _MAX_PATCHES[self.device.type] // self._lengths[slide])
            if batches and len(batches[-1]) < room:
                batches[-1].append(slide)
            else:
                batches.append([slide])
        return batches

    def batch(self, slides: Sequence[int], dtype: torch.dtype) -> Bags:
        lengths = [self._lengths[slide] for slide in slides]
        home = self._sources[0].device
        shape = len(slides), -(-max(lengths) // _BUCKET) * _BUCKET, sum(self.dims)
        features = torch.empty(shape, dtype=dtype, device=home, pin_memory=home != self.device)
        features[:, min(lengths) :] = 0
        for source, columns in zip(self._sources, features.split(self.dims, dim=2), strict=True):
            for row, (slide, length) in enumerate(zip(slides, lengths, strict=True)):
                columns[row, :length] = source[self._starts[slide] : self._starts[slide + 1]]
        return Bags(features.to(self.device, non_blocking=True), self.upload(torch.tensor(lengths)))

    def upload(self, values: Tensor) -> Tensor:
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
