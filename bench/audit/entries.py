"""A study's aggregators, with their options checked and completed."""

from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError

from milbench import aggregators
from milbench.aggregators import AggregatorError, Blueprint
from milbench.aggregators.errors import did_you_mean
from milbench.datasets.targets import Targets
from milbench.errors import InputError, Problems
from milbench.study import Study, Training, describe


@dataclass(frozen=True)
class Entry:
    """One line of the leaderboard. An ablation enters one model under several names."""

    name: str
    model: str
    options: dict[str, Any]
    training: Training

    def settled(self, precision: str, threads: int) -> "Entry":
        """With these in place of what the study leaves to the machine."""
        chosen = precision if self.training.precision == "auto" else self.training.precision
        update = {"precision": chosen, "threads": self.training.threads or threads}
        return replace(self, training=self.training.model_copy(update=update))

    def blueprint(self, dims: list[int], embed_width: int, targets: Targets) -> Blueprint:
        return Blueprint(
            aggregator=self.model,
            options=self.options,
            dims=dims,
            task=targets.task,
            outputs=1 if self.training.per_label else len(targets.names),
            embed_width=embed_width,
            standardize=self.training.standardize,
            precision=self.training.precision,
        )


def resolve_entries(study: Study, problems: Problems) -> list[Entry]:
    """The grid's entries. Tables for aggregators outside the grid are checked too, to catch typing errors."""
    entries = {}
    for name in dict.fromkeys([*study.grid.aggregators, *study.aggregators]):
        where = f"[aggregators.{name}]: " if name in study.aggregators else ""
        with problems.catching(AggregatorError, prefix=f"{study.origin}: {where}"):
            entries[name] = _entry(study, name)
    return [entries[name] for name in study.grid.aggregators if name in entries]


def _entry(study: Study, name: str) -> Entry:
    given = dict(study.aggregators.get(name, {}))
    if name in study.aggregators and "model" not in given and name not in aggregators.names():
        raise InputError(
            f"Unknown aggregator {name!r}. {did_you_mean(name, aggregators.names())} "
            'To enter an aggregator under a name of your own, add model = "..." to this table.'
        )
    model = str(given.pop("model", name))
    known = [*aggregators.lookup(model).options_type.model_fields, *Training.model_fields]
    if unknown := [f"Unknown key {key!r}. {did_you_mean(key, known)}" for key in given if key not in known]:
        raise InputError("\n".join(unknown))
    overrides = {key: given.pop(key) for key in list(given) if key in Training.model_fields}
    try:
        training = Training.model_validate(study.train.model_dump() | overrides)
    except ValidationError as error:
        raise InputError("\n".join(describe(error))) from None
    if training.per_label and len(study.data.targets) == 1 and not study.data.separator:
        raise InputError("per_label = true needs several target columns. Remove it.")
    return Entry(name, model, aggregators.resolve_options(model, given).model_dump(), training)
