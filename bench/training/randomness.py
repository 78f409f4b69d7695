"""Every global random generator that a model, ours or a user's, might draw from."""

import random
from typing import Any

import numpy as np
import torch

_NUMPY: np.random.RandomState = np.random.mtrand._rand


def seed_all(seed: int) -> None:
    torch.manual_seed(seed)
    random.seed(seed)
    _NUMPY.seed(seed)


def numpy_state(generator: np.random.RandomState) -> tuple[Any, ...]:
    """In plain types, which a checkpoint can hold."""
    return tuple(part.tolist() if isinstance(part, np.ndarray) else part for part in generator.get_state())


def random_state(device: torch.device) -> dict[str, Any]:
    state = {"cpu": torch.get_rng_state(), "python": random.getstate(), "numpy": numpy_state(_NUMPY)}
    return state | ({"cuda": torch.cuda.get_rng_state(device)} if device.type == "cuda" else {})


def set_random_state(state: dict[str, Any], device: torch.device) -> None:
    torch.set_rng_state(state["cpu"])
    random.setstate(state["python"])
    _NUMPY.set_state(state["numpy"])
    if device.type == "cuda" and "cuda" in state:
        torch.cuda.set_rng_state(state["cuda"], device)
