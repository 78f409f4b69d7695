"""Several runs side by side on one device, taking turns in one thread.

One small model cannot fill a GPU. Each run gets a lane: a stream and a random state of its own, so its numbers do
not depend on its neighbours. A run is a generator that queues a few steps on its stream and then gives way.
"""

import enum
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import torch

from milbench.training.randomness import random_state, set_random_state

_HOST = torch.device("cpu")
_Result = TypeVar("_Result")


class Pause(enum.IntEnum):
    """How many of a lane's turns may still be in flight when it goes on."""

    UNTIL_DONE = 0
    """It is about to read a result, which would block all lanes."""
    GIVE_WAY = 1


Work = Generator[Pause, None, _Result]


def complete(work: Work[_Result]) -> _Result:
    """Run it to its end, without giving way."""
    while True:
        try:
            next(work)
        except StopIteration as end:
            result: _Result = end.value
            return result


class Lane:
    """It serves one run after another, since each new stream gets cuBLAS workspaces that are never freed."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._host_random = device, random_state(_HOST)
        self._turns: deque[torch.cuda.Event] = deque()
        self._pause = Pause.GIVE_WAY
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        if self._stream:
            self._generator = torch.cuda.default_generators[device.index].clone_state()

    @property
    def ready(self) -> bool:
        while self._turns and self._turns[0].query():
            self._turns.popleft()
        return len(self._turns) <= self._pause

    def advance(self, work: Work[None], *, alone: bool) -> bool:
        """Give `work` a turn, or if it is `alone` on a CPU, all its turns. Returns whether it has ended."""
        with self.entered():
            for self._pause in work:
                if self._stream:
                    self._turns.append(self._stream.record_event())
                if self._stream or not alone:
                    return False
        return True

    @contextmanager
    def entered(self) -> Iterator[None]:
        with ExitStack() as restore:
            if self._stream:
                restore.enter_context(torch.cuda.stream(self._stream))
                # Graphs are tied to the state that the default generator had when they were captured.
                default = torch.cuda.default_generators[self._device.index]
                restore.callback(default.graphsafe_set_state, default.graphsafe_get_state())
                default.graphsafe_set_state(self._generator)
            set_random_state(self._host_random, _HOST)
            try:
                yield
            finally:
                self._host_random = random_state(_HOST)
