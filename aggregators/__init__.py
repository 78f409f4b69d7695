"""MIL aggregators behind one interface."""

from milbench.aggregators import models as models
from milbench.aggregators.bags import Bags
from milbench.aggregators.checkpoint import load, save
from milbench.aggregators.errors import AggregatorError
from milbench.aggregators.interface import Aggregator, Options, Output
from milbench.aggregators.model import Blueprint, Model, PerLabelModel, Prediction, build
from milbench.aggregators.plugins.files import load_plugin
from milbench.aggregators.published import from_published
from milbench.aggregators.registry import lookup, names, register, resolve_options
from milbench.aggregators.tasks import Task

__all__ = [
    "Aggregator",
    "AggregatorError",
    "Bags",
    "Blueprint",
    "Model",
    "Options",
    "Output",
    "PerLabelModel",
    "Prediction",
    "Task",
    "build",
    "from_published",
    "load",
    "load_plugin",
    "lookup",
    "names",
    "register",
    "resolve_options",
    "save",
]
