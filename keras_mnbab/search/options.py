"""The choices that a user can make about the search."""

from __future__ import annotations

from dataclasses import dataclass
from importlib.util import find_spec
from numbers import Integral, Real
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from keras_mnbab.search.branching import Branching

HULLS = ("wrap", "cdd")
BRANCHINGS = ("acs", "babsr")


@dataclass(frozen=True, kw_only=True)
class Options:
    """No choice changes which verdicts are right, only how soon they are found."""

    attack: bool = True
    box_cuts: bool = True
    tighten: bool = True
    multi_neuron: bool = True
    hulls: str = "wrap"
    branching: str | Branching = "acs"
    cost_adjusted: bool = False
    rebound: bool | None = None  # bound later layers again after a split; by default, only if `cost_adjusted`
    memory_limit: int | None = None  # bytes; by default, half of what is free
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("attack", "box_cuts", "tighten", "multi_neuron", "cost_adjusted"):
            if getattr(self, name) not in (True, False):
                raise ValueError(f"`{name}` must be True or False. Received: {getattr(self, name)!r}.")
        if self.rebound not in (True, False, None):
            raise ValueError(f"`rebound` must be True, False or None. Received: {self.rebound!r}.")
        if self.memory_limit is not None and not (isinstance(self.memory_limit, Real) and self.memory_limit > 0):
            raise ValueError(f"`memory_limit` must be a positive number of bytes. Received: {self.memory_limit!r}.")
        if self.hulls not in HULLS:
            raise ValueError(f"`hulls` must be one of {HULLS}. Received: {self.hulls!r}.")
        if self.hulls == "cdd" and not find_spec("cdd"):
            raise ValueError('`hulls="cdd"` needs pycddlib: install this package with its `[cdd]` extra.')
        if self.branching not in BRANCHINGS and not callable(self.branching):
            raise ValueError(f"`branching` must be one of {BRANCHINGS}, or a callable. Received: {self.branching!r}.")
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise ValueError(f"`seed` must be a whole number, 0 or more. Received: {self.seed!r}.")
