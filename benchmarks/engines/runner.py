"""What an engine's module offers: a function from a workload and a `Setup` to a `Runner`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Setup:
    device: str | None = None
    on_gpu: bool = False
    """If so, tensors stay on the device. Otherwise a run goes from host arrays to host arrays."""
    random_weights: bool = False
    seed: int = 0
    specialise: bool = False
    """Compiles ours for the exact shapes, as the peers always are."""
    tune: bool = False
    """Searches for its schedules too."""


@dataclass(frozen=True)
class Runner:
    run: Callable[[], Any]
    """Returns when the device has finished."""
    fetch: Callable[[Any], Iterable[np.ndarray]] = list
    """Turns what `run` returned into arrays, in the model's order."""
