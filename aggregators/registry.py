"""Aggregators by name."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from milbench.aggregators.errors import AggregatorError, did_you_mean
from milbench.aggregators.interface import Aggregator, Options

_AggregatorType = TypeVar("_AggregatorType", bound=type[Aggregator])
_REGISTRY: dict[str, type[Aggregator]] = {}


def register(name: str) -> Callable[[_AggregatorType], _AggregatorType]:
    """Class decorator that makes an aggregator available under `name`."""

    def add(aggregator: _AggregatorType) -> _AggregatorType:
        if name in _REGISTRY:
            raise AggregatorError(f"An aggregator named {name!r} exists already. Choose another name.")
        _REGISTRY[name] = aggregator
        return aggregator

    return add


def names() -> list[str]:
    return sorted(_REGISTRY)


def lookup(name: str) -> type[Aggregator]:
    if name not in _REGISTRY:
        raise AggregatorError(f"Unknown aggregator {name!r}. {did_you_mean(name, _REGISTRY)}")
    return _REGISTRY[name]


def resolve_options(name: str, given: Mapping[str, Any]) -> Options:
    """Check an aggregator's options and fill in the defaults."""
    options_type = lookup(name).options_type
    try:
        return options_type.model_validate(dict(given))
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            key = str(problem["loc"][0]) if problem["loc"] else None
            if key is None:
                problems.append(f"{name}: {problem['msg'].removeprefix('Value error, ')}.")
            elif problem["type"] == "extra_forbidden":
                problems.append(f"{name} has no option {key!r}. {did_you_mean(key, options_type.model_fields)}")
            else:
                problems.append(f"{name}: {key} = {problem['input']!r} is invalid. {problem['msg']}.")
        raise AggregatorError("\n".join(problems)) from None
