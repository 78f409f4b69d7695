"""Replaying a step's kernels from a CUDA graph, which costs one launch instead of hundreds."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any, Protocol

import torch
from torch import Tensor

from milbench.training.device import is_out_of_memory
from milbench.training.randomness import random_state, set_random_state

_TOLERANCE = 1e-4


class Recorder(Protocol):
    def warm_up(self, function: Callable[[], None]) -> None:
        """Run `function`, and raise RuntimeError if it does what cannot be recorded."""

    def record(self, function: Callable[[], None]) -> Callable[[], None]:
        """Return what replays the operations of `function`."""

    def release(self) -> None:
        """Free all that was recorded."""


class CudaRecorder:
    """One run's graphs never overlap and keep no results of their own, so they share one pool of memory.

    It records on the current stream, which has to be the run's own: graphs hold on to their stream's cuBLAS workspace.
    """

    def __init__(self) -> None:
        self._graphs: list[torch.cuda.CUDAGraph] = []
        self._pool: Any = torch.cuda.graph_pool_handle()

    def warm_up(self, function: Callable[[], None]) -> None:
        """It compiles kernels and allocates workspaces. A host read is better met here: it can wreck a capture."""
        mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.set_sync_debug_mode("error")
        try:
            function()
        finally:
            torch.cuda.set_sync_debug_mode(mode)

    def record(self, function: Callable[[], None]) -> Callable[[], None]:
        if not self._graphs:
            # The first graph is the largest, and cached memory cannot be freed during a capture.
            torch.cuda.empty_cache()
        # `torch.cuda.graph` would stop all other streams and empty the cache for every graph.
        graph = torch.cuda.CUDAGraph()
        self._graphs.append(graph)
        graph.capture_begin(self._pool)
        try:
            function()
        except BaseException:
            with suppress(RuntimeError):
                graph.capture_end()
            raise
        graph.capture_end()
        return graph.replay

    def release(self) -> None:
        torch.cuda.current_stream().synchronize()
        while self._graphs:
            self._graphs.pop().reset()


class Snapshot:
    """Tensors' values and the random state, to come back to."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._tensors, self._random = tensors, random_state(tensors[0].device)
        self.values = [tensor.detach().clone() for tensor in tensors]

    @torch.no_grad()
    def restore(self) -> None:
        torch._foreach_copy_(list(self._tensors), self.values)
        set_random_state(self._random, self._tensors[0].device)


class Replayer:
    """Runs functions whose only effect is on `state`, from one graph per function and input shapes.

    A graph is trusted only if its first replay leaves `state` as the function itself does. Otherwise, or if
    recording fails, all graphs are dropped for good and `refusal` says why.
    """

    def __init__(self, recorder: Recorder, state: Sequence[Tensor]) -> None:
        self.refusal: str | None = None
        self._recorder, self._state = recorder, state
        self._graphs: dict[Hashable, tuple[list[Tensor], Callable[[], None]]] = {}
        self._buffers: dict[tuple[int, torch.dtype], Tensor] = {}

    def __call__(self, function: Callable[..., None], *inputs: Tensor) -> None:
        key = function.__name__, *((each.shape, each.dtype) for each in inputs)
        if self.refusal:
            function(*inputs)
        elif key in self._graphs:
            slots, replay = self._graphs[key]
            for slot, each in zip(slots, inputs, strict=True):
                slot.copy_(each)
            replay()
        else:
            self._record(key, function, [self._slot(*each) for each in enumerate(inputs)])

    def close(self) -> None:
        self._graphs.clear()
        self._buffers.clear()
        self._recorder.release()

    def _slot(self, position: int, like: Tensor) -> Tensor:
        """A copy at a fixed address. Smaller inputs use the start of the largest one's memory."""
        key = position, like.dtype
        if key not in self._buffers or len(self._buffers[key]) < like.numel():
            self._buffers[key] = like.new_empty(like.numel())
        return self._buffers[key][: like.numel()].view(like.shape).copy_(like)

    def _record(self, key: Hashable, function: Callable[..., None], slots: list[Tensor]) -> None:
        before = Snapshot(self._state)
        try:
            self._recorder.warm_up(lambda: function(*slots))
            eager = Snapshot(self._state)
            replay = self._recorder.record(lambda: function(*slots))
            before.restore()
            replay()
            if _agree(self._state, eager.values):
                self._graphs[key] = slots, replay
                return
            self.refusal = "a captured step differed from the eager one"
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            self.refusal = f"the capture failed: {str(error).strip().partition(chr(10))[0]}"
        self.close()
        before.restore()
        function(*slots)


@torch.no_grad()
def _agree(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> bool:
    """Each tensor, relative to its own norm. A step that has diverged does so either way, and is not judged."""
    ours, theirs = ([each.float() for each in side if each.numel()] for side in (actual, expected))
    errors = torch.stack(torch._foreach_norm(torch._foreach_sub(ours, theirs)))
    sizes = torch.stack(torch._foreach_norm(theirs))
    return bool(((errors <= _TOLERANCE * sizes) | ~sizes.isfinite()).all())
