"""The text of `milbench list`."""

import json
from collections.abc import Sequence
from typing import Literal, get_args, get_origin

from tabulate import tabulate

from milbench import aggregators
from milbench.errors import as_input_error


def describe_aggregators(names: Sequence[str]) -> str:
    """Each aggregator's summary, and its options as they are written in a study file."""
    with as_input_error(aggregators.AggregatorError):
        return "\n\n".join(_describe(name) for name in names or aggregators.names())


def _describe(name: str) -> str:
    aggregator, rows = aggregators.lookup(name), []
    for option, field in aggregator.options_type.model_fields.items():
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        setting = option if field.default is None else f"{option} = {json.dumps(field.default)}"
        rows.append(["", setting, (field.description or "") + (f" One of: {', '.join(choices)}." if choices else "")])
    summary = (aggregator.__doc__ or "").partition("\n")[0]
    return f"{name}: {summary}\n{tabulate(rows, tablefmt='plain')}"
