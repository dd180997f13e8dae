"""The true worst margin of a small network, by mixed-integer programming. It shares no logic with the verifier."""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, OptimizeResult, milp

from benchmarks.campaign.networks import Arithmetic, Layer
from keras_mnbab.query import Case

TOLERANCE = 1e-7
"""What HiGHS's bound is lowered by. The network's values should be near 1 in size."""

_HIGHS = {
    "mip_rel_gap": 0,
    "mip_abs_gap": TOLERANCE / 100,
    "mip_feasibility_tolerance": TOLERANCE / 10,
    "presolve": False,
    # On programs this small, these take most of the time.
    "mip_pscost_minreliable": 0,
    **{f"mip_heuristic_run_{name}": False for name in ("feasibility_jump", "rens", "rins", "root_reduced_cost")},
}


def margin_at(cases: Sequence[Case], outputs: np.ndarray) -> float:
    """The least, over the cases, of the largest row. The property fails where it is negative."""
    return min(float((case.rows @ outputs + case.offsets).max()) for case in cases)


def worst_margin(
    layers: Sequence[Layer], lower: np.ndarray, upper: np.ndarray, cases: Sequence[Case]
) -> tuple[float, float]:
    """Bounds on the least margin in a box, whose sides have the input's shape.

    Only the lower one trusts HiGHS. The upper one is the network's own margin at the input that HiGHS found.
    """
    low, high = np.inf, np.inf
    for case in cases:
        program = Program(lower, upper)
        found = program.minimise_largest(
            program.dense(program.forward(layers, program.inputs), case.rows.T, case.offsets)
        )
        x = np.clip(found.x[1 : 1 + lower.size].reshape(lower.shape), lower, upper)
        low, high = min(low, found.fun), min(high, margin_at(cases, Arithmetic().forward(layers, x[None])[0]))
    if abs(high - low) > 100 * TOLERANCE:
        raise ArithmeticError(f"HiGHS found a margin of {low}, but the network has {high} there.")
    return min(low, high) - TOLERANCE, high


class Program(Arithmetic):
    """The big-M encoding. A value holds the coefficients `[variables, *shape]` of linear forms; variable 0 is 1."""

    def __init__(self, lower: np.ndarray, upper: np.ndarray):
        self._lower, self._upper, self._whole = np.ones(1), np.ones(1), np.zeros(1, bool)
        self._never_negative: list[np.ndarray] = []
        self.inputs = self._variables(lower.ravel(), upper.ravel()).reshape(-1, *lower.shape)

    def shift(self, x: np.ndarray, bias: np.ndarray) -> np.ndarray:
        return np.concatenate([x[:1] + bias, x[1:]])

    def add(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return self._padded(a) + self._padded(b)

    def maximum(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        z = self.add(b, -a).reshape(len(self._lower), -1)
        lo, hi = self._range(z)
        bent = (lo < 0) & (hi > 0)
        lo, hi, live = lo[bent], hi[bent], z * (lo >= 0)
        y, on = self._variables(0 * hi, hi), self._variables(0 * hi, np.ones_like(hi), whole=True)
        excess = self.add(y, -z[:, bent])
        self._never_negative += [excess, self.add(hi * on, -y), self.shift(lo * on, -lo) - excess]
        gain = self.add(live, y @ np.eye(len(bent))[bent])
        return self.add(a, gain.reshape(-1, *a.shape[1:]))

    def minimise_largest(self, forms: np.ndarray) -> OptimizeResult:
        lo, hi = self._range(forms)
        largest = self._variables(lo.max(keepdims=True) - 1, hi.max(keepdims=True) + 1)
        rows = np.hstack([*map(self._padded, self._never_negative), self.add(largest, -forms)]).T
        with warnings.catch_warnings(action="ignore"):  # SciPy warns of each option that it hands on to HiGHS
            found = milp(
                largest[:, 0],
                constraints=LinearConstraint(rows, lb=0),
                bounds=Bounds(self._lower, self._upper),
                integrality=self._whole,
                options=dict(_HIGHS),
            )
        if not found.success:
            raise ArithmeticError(f"HiGHS failed: {found.message}")
        return found

    def _variables(self, lower: np.ndarray, upper: np.ndarray, whole: bool = False) -> np.ndarray:
        before = len(self._lower)
        self._lower, self._upper = np.r_[self._lower, lower], np.r_[self._upper, upper]
        self._whole = np.r_[self._whole, np.full(len(lower), whole)]
        return np.eye(len(self._lower), len(lower), -before)

    def _padded(self, x: np.ndarray) -> np.ndarray:
        """With zeros for the variables that are newer than `x`."""
        return np.concatenate([x, np.zeros((len(self._lower) - len(x), *x.shape[1:]))])

    def _range(self, forms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        forms = self._padded(forms)
        ends = self._lower[:, None] * forms, self._upper[:, None] * forms
        return np.minimum(*ends).sum(0), np.maximum(*ends).sum(0)
