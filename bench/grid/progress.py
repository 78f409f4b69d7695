"""Progress bars and the time estimate, on standard error."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from statistics import mean

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from milbench.grid.run import Run
from milbench.training.loop import Epoch


class TimeEstimate:
    """Runs to come are taken to last as long as their aggregator's finished ones."""

    def __init__(self, aggregators: Iterable[str]) -> None:
        self._waiting = Counter(aggregators)
        self._durations: defaultdict[str, list[float]] = defaultdict(list)

    def finish(self, aggregator: str, seconds: float) -> None:
        self._waiting[aggregator] -= 1
        self._durations[aggregator].append(seconds)

    def seconds_left(self, guess: float) -> float:
        """`guess` is a run's duration for as long as none has finished."""
        known = {name: mean(seconds) for name, seconds in self._durations.items()}
        typical = mean(known.values()) if known else guess
        return sum(count * known.get(name, typical) for name, count in self._waiting.items())


class Display:
    def __init__(self, quiet: bool) -> None:
        self._console = Console(stderr=True, quiet=quiet, markup=False, emoji=False, highlight=False, soft_wrap=True)
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            MofNCompleteColumn(),
            TextColumn("{task.fields[status]}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            disable=quiet or not self._console.is_terminal,
        )
        self._estimate = TimeEstimate([])
        self._grid = self._bars.add_task("Runs", status="", visible=False)

    @contextmanager
    def live(self) -> Iterator["Display"]:
        with self._bars:
            yield self

    def say(self, message: str) -> None:
        self._console.print(message)

    def track_slides(self, slides: Sequence[str]) -> Iterator[str]:
        task = self._bars.add_task("Reading features", total=len(slides), status="")
        try:
            for slide in slides:
                yield slide
                self._bars.advance(task)
        finally:
            self._bars.remove_task(task)

    def expect(self, runs: Sequence[Run]) -> None:
        self._estimate = TimeEstimate(run.entry.name for run in runs)
        self._bars.update(self._grid, total=len(runs), visible=True)

    def start(self, run: Run) -> None:
        self._run, self._started = run, time.perf_counter()
        self._epochs = self._bars.add_task(
            run.entry.name, total=run.entry.training.epochs * len(run.label_groups), status=""
        )

    def epoch(self, epoch: Epoch) -> None:
        self._bars.update(self._epochs, advance=1, status=f"epochs, validation AUROC {epoch.val_auroc:.3f}")
        longest = (epoch.train_seconds + epoch.val_seconds) * self._run.entry.training.epochs
        left = self._estimate.seconds_left(longest * len(self._run.label_groups)) - self._elapsed()
        self._bars.update(self._grid, status=_time_left(left))

    def finish(self, outcome: str) -> None:
        self._estimate.finish(self._run.entry.name, self._elapsed())
        self._bars.remove_task(self._epochs)
        self._bars.advance(self._grid)
        grid = self._bars.tasks[0]
        left = "" if grid.finished else f"; {_time_left(self._estimate.seconds_left(0))}"
        self.say(f"[{grid.completed:.0f}/{grid.total}] {self._run.id}: {outcome} ({self._elapsed():.1f} s{left})")

    def _elapsed(self) -> float:
        return time.perf_counter() - self._started


def _time_left(seconds: float) -> str:
    return f"about {timedelta(seconds=max(round(seconds), 1))} left"
