"""Everything that a report says about one data set."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from milbench.reports.analysis import Analysis
from milbench.reports.comparisons import Contest, comparisons, contests
from milbench.reports.leaderboard import COSTS, leaderboard
from milbench.reports.maps import Exhibit
from milbench.reports.predictions import AXES
from milbench.reports.tuning import searches, untuned


@dataclass(frozen=True)
class Provenance:
    """What a results folder knows beyond the predictions. Predictions from elsewhere leave it empty."""

    runs: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=[*AXES, "seed", "fold", "status", "cause"]))
    """A row per run of the grid, finished or not."""
    records: list[dict[str, Any]] = field(default_factory=list)
    """The finished runs' options and environment."""
    curves: pd.DataFrame = field(default_factory=pd.DataFrame)
    cohort: pd.DataFrame | None = None
    """slide_id, patient_id, label and target, for training slides too."""
    notes: list[str] = field(default_factory=list)
    localisation: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The scores of each run's attention, per slide and label."""
    gallery: Sequence[Exhibit] = ()


@dataclass(frozen=True)
class Findings:
    name: str
    analysis: Analysis
    provenance: Provenance
    by: str | None = None
    """The column that forms subgroups."""

    @cached_property
    def leaderboard(self) -> pd.DataFrame:
        settings = [contest for contest in self._contests if not contest.overall]
        return self._with_costs(leaderboard(settings, self.analysis.validation_entrants), AXES)

    @cached_property
    def overall(self) -> pd.DataFrame:
        """The leaderboard of the mean over settings. Empty if there is one setting."""
        return self._with_costs(leaderboard(contest for contest in self._contests if contest.overall), ["aggregator"])

    @cached_property
    def headline(self) -> pd.DataFrame:
        """The leaderboard rows that sum a part up: over all its settings if they can be pooled, else its own."""
        tested = self.leaderboard[self.leaderboard["part"] != "val"]
        frames = [self.overall, tested[~tested["part"].isin(self.overall["part"])]]
        return pd.concat([frame for frame in frames if len(frame)] or [tested], ignore_index=True)

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        return comparisons(self._contests)

    @cached_property
    def subgroups(self) -> pd.DataFrame:
        groups = self.analysis.subgroups(self.by) if self.by else {}
        boards = [leaderboard(contests(entrants)).assign(subgroup=name) for name, entrants in groups.items()]
        return pd.concat(boards, ignore_index=True) if boards else pd.DataFrame()

    @cached_property
    def tuning(self) -> pd.DataFrame:
        return searches(self.provenance.records)

    @property
    def notes(self) -> list[str]:
        names = untuned(self.provenance.records)
        unequal = [f"Others were tuned, but not {', '.join(names)}, which puts them at a disadvantage."] * bool(names)
        return [*self.provenance.notes, *unequal, *self.analysis.notes]

    @property
    def cohort(self) -> pd.DataFrame:
        if self.provenance.cohort is not None:
            return self.provenance.cohort
        table = self.analysis.table
        return table.loc[~table.duplicated(["slide_id", "label"]), ["slide_id", "patient_id", "label", "target"]]

    def _with_costs(self, board: pd.DataFrame, key: list[str]) -> pd.DataFrame:
        runs = self.provenance.runs
        if runs.empty or board.empty:
            return board
        costs = runs.assign(failed_runs=runs["status"] == "failed").groupby(key, as_index=False).agg(COSTS)
        return board.merge(costs, on=key, how="left")

    @cached_property
    def _contests(self) -> list[Contest]:
        return contests(self.analysis.entrants)
