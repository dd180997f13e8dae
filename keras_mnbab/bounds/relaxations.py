"""Lines below and above an activation on `lo <= z <= hi`. Arrays may have any shape.

Lines hold up to a few roundings of the numbers that `extent` bounds; whoever uses them allows for that.
Those of a ReLU can be found on any device, and the others only in NumPy.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from keras_mnbab.backend import NUMPY, Ops
from keras_mnbab.graph.nodes import activate
from keras_mnbab.graph.smooth import SMOOTH

Interval = tuple[np.ndarray, np.ndarray]


class Line(NamedTuple):
    slope: np.ndarray
    offset: np.ndarray


class Relaxation(NamedTuple):
    """Any weighted mean of the two lines on one side is as valid as they are."""

    below: tuple[Line, Line]
    above: tuple[Line, Line]


def bent(function: str, lo: np.ndarray, hi: np.ndarray) -> np.ndarray:
    """Where the activation is not a straight line on its range: the unstable neurons."""
    return (lo < 0) & (hi > 0) if function == "relu" else (lo < hi) & (function != "linear")


def chord_slope(function: str, lo: np.ndarray, hi: np.ndarray, xp: Ops = NUMPY) -> np.ndarray:
    """The slope that fits the activation into the thinnest band."""
    if function == "linear":
        return np.ones_like(lo)
    if function == "relu":
        is_bent = bent(function, lo, hi)
        return xp.where(is_bent, hi / xp.where(is_bent, hi - lo, 1), xp.cast(lo >= 0, "float64"))
    smooth, wide = SMOOTH[function], hi - lo > 1e-7 * np.abs(hi)
    return np.divide(smooth.value(hi) - smooth.value(lo), hi - lo, out=smooth.slope(lo), where=wide)


def band(function: str, slope: np.ndarray, lo: np.ndarray, hi: np.ndarray) -> Interval:
    """Bounds on `function(z) - slope * z`."""
    if function == "linear":
        ends = [(1 - slope) * lo, (1 - slope) * hi]
    elif function == "relu":
        ends = [np.maximum(z, 0) - slope * z for z in (lo, hi, np.clip(0, lo, hi))]
    else:
        ends = _smooth_extremes(function, slope, lo, hi)
    return np.min(ends, axis=0), np.max(ends, axis=0)


def image(function: str, lo: np.ndarray, hi: np.ndarray) -> Interval:
    """Bounds on the activation's value."""
    if function == "linear":
        return lo, hi
    if function == "relu":
        return np.maximum(lo, 0), np.maximum(hi, 0)
    return band(function, np.zeros_like(lo), lo, hi)


def extent(function: str, lo: np.ndarray, hi: np.ndarray) -> np.ndarray:
    """The size of the numbers that are rounded in finding or applying a line."""
    reach = np.maximum(-lo, hi)
    if function in ("linear", "relu"):
        return np.where(hi > 0, reach, 0) if function == "relu" else reach
    smooth = SMOOTH[function]
    steepest = np.maximum(2, np.maximum(np.abs(smooth.slope(lo)), np.abs(smooth.slope(hi))))
    return steepest * reach + np.maximum(np.abs(smooth.value(lo)), np.abs(smooth.value(hi)))


def relax(function: str, lo: np.ndarray, hi: np.ndarray, xp: Ops = NUMPY) -> Relaxation:
    if function == "relu":
        zero, slope = xp.zeros_like(lo), chord_slope(function, lo, hi, xp)
        top = Line(slope, -slope * xp.minimum(lo, 0))
        least, most = (Line(xp.cast(is_on, "float64"), zero) for is_on in (lo >= 0, (lo >= 0) | (hi > 0)))
        return Relaxation((least, most), (top, top))
    slopes = _hull_slopes(function, lo, hi)
    low, high = band(function, slopes, lo, hi)
    return Relaxation(
        (Line(slopes[0], low[0]), Line(slopes[1], low[1])), (Line(slopes[2], high[2]), Line(slopes[3], high[3]))
    )


def _hull_slopes(function: str, lo: np.ndarray, hi: np.ndarray) -> np.ndarray:
    """Roughly the slopes of the convex hull's floor, then its roof, near each end of the range."""
    shares = np.linspace(0, 1, 9).reshape(-1, *[1] * lo.ndim)
    z = lo + shares * (hi - lo)
    y, flat = activate(function, z), chord_slope(function, lo, hi)
    wide = hi - lo > 1e-5 * np.abs(hi)
    slopes = []
    for cut in (2, 7):
        secants = (y[cut:] - y[:cut, None]) / np.where(wide, z[cut:] - z[:cut, None], 1)
        slopes.append(np.where(wide, [secants.min(1).max(0), secants.max(1).min(0)], flat))
    return np.stack(slopes, 1).reshape(4, *lo.shape)


@cache
def _pieces(function: str) -> list[tuple[float, float, np.ndarray, np.ndarray]]:
    """Each piece between bends, with a table from its slopes, in rising order, to the points that have them."""
    smooth, grid = SMOOTH[function], np.sinh(np.linspace(-6, 6, 8192))
    edges, pieces = [-np.inf, *smooth.bends, np.inf], []
    for start, end, convex in zip(edges, edges[1:], smooth.convex, strict=False):
        z = np.unique(np.clip(grid, np.nextafter(start, end), np.nextafter(end, start)))[:: 1 if convex else -1]
        pieces.append((start, end, np.maximum.accumulate(smooth.slope(z)), z))
    return pieces


def _smooth_extremes(function: str, slope: np.ndarray, lo: np.ndarray, hi: np.ndarray) -> list[np.ndarray]:
    """Values whose range covers `function(z) - slope * z`.

    A convex or concave piece lies between its chord and any one tangent, so the table need not be accurate.
    """
    smooth, values = SMOOTH[function], []
    for start, end, slopes, points in _pieces(function):
        left, right = np.clip(start, lo, hi), np.clip(end, lo, hi)
        touch = np.clip(np.interp(slope, slopes, points), left, right)
        inside = np.clip(touch, np.nextafter(start, end), np.nextafter(end, start))
        tilt, level = smooth.slope(inside) - slope, smooth.value(touch) - slope * touch
        at_ends = [smooth.value(z) - slope * z for z in (left, right)]
        values += at_ends + [level + tilt * (z - touch) for z in (left, right)]
    return values
