"""From a network and a box to the condensed system, one layer at a time."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from keras_mnbab.backend import NUMPY, Budget, in_lanes
from keras_mnbab.bounds.matrices import Dense, narrowed, product, sparse, used_columns
from keras_mnbab.bounds.network import Layer, Network
from keras_mnbab.bounds.relaxations import Interval, band, bent, chord_slope, extent, image
from keras_mnbab.bounds.rounding import share
from keras_mnbab.bounds.system import Block, Forms, Neurons, System
from keras_mnbab.graph.nodes import with_data

BYTES_PER_ENTRY = 24
"""A value, its column, and one copy of both."""


class Unstable(NamedTuple):
    """The neurons of one layer that the free bounds leave unstable."""

    layer: int
    places: np.ndarray  # among all of the network's neurons
    forms: Forms
    bounds: Interval
    positions: np.ndarray


Refine = Callable[[System, Unstable], Interval]
"""From the system so far to bounds on the next layer's neurons."""


class Condensed(NamedTuple):
    box: Interval  # [inputs, 1]
    free: np.ndarray  # the input behind each `xi`
    system: System
    outputs: Forms
    layers: list[Interval]  # bounds on the input of every activation

    def inputs_at(self, xi: np.ndarray) -> np.ndarray:
        """The network's inputs `[inputs, B]` for generators `[N, B]`."""
        lower, upper = self.box
        along = np.zeros((len(lower), xi.shape[1]))
        along[self.free] = (1 + np.nan_to_num(xi)) / 2
        return np.clip(lower * (1 - along) + upper * along, lower, upper)


class _Value(NamedTuple):
    forms: Forms
    reach: np.ndarray  # at least |center| + the sum of |rows|
    lo: np.ndarray
    hi: np.ndarray


def condense(
    network: Network,
    box: Interval,
    budget: Budget,
    refine: Refine | None = None,
    known: Sequence[Interval] | None = None,
) -> Condensed:
    """Push the generators forward, giving each neuron that stays unstable a new one.

    `refine` narrows a layer's unstable neurons with the system so far. The result holds wherever the `known` bounds do.
    """
    free = network.order[(box[0] < box[1])[network.order, 0]]
    system = System(len(free), network.depth)
    width = 2 * sum(network.widths)
    reach = np.maximum(-box[0], box[1])
    rows = _symbols(free, (box[1] - box[0])[free, 0] / 2, 0, (network.inputs, width))
    values = [_Value(Forms((box[0] + box[1]) / 2, rows, share(0) * reach), reach, *box)]
    layers = []
    for k, layer in enumerate(network.layers):
        forms, radius, (lo, hi) = _affine(layer, values, known[k] if known else None, budget)
        index = np.flatnonzero(bent(layer.function, lo, hi))
        places = sum(network.widths[: k + 1]) + np.arange(len(lo))[:, None]
        if refine and system.blocks and len(index):
            own = _settled(forms.take(index)), (lo[index], hi[index]), layer.positions[index]
            low, high = refine(system, Unstable(k, places[index, 0], *own))
            lo[index], hi[index] = np.fmax(lo[index], low), np.fmin(hi[index], high)
        layers.append((lo, hi))
        value, block = _activate(layer, forms, radius, (lo, hi), system.width, places)
        values.append(_with_error_symbols(value, width // 2 + sum(network.widths[: k + 1])))
        if block.rows.shape[0]:
            system = replace(system, blocks=(*system.blocks, block))
    return Condensed(box, free, system, _settled(forms), layers)


def _symbols(index: np.ndarray, sizes: np.ndarray, first: int, shape: tuple[int, int]) -> csr_array:
    return csr_array((sizes, (index.astype(np.int32), np.arange(first, first + len(index), dtype=np.int32))), shape)


def _with_error_symbols(value: _Value, first: int) -> _Value:
    """Turn rounding errors that have grown into generators of their own, in the second half of the columns.

    As intervals, errors grow with the absolute weights of every layer, which deep networks cannot afford.
    """
    center, rows, error = value.forms
    if error.sum() <= 1e-9 * value.reach.sum():
        return value
    index = np.flatnonzero(error)
    rows = rows + _symbols(index, error[index, 0], first, rows.shape)
    return value._replace(forms=Forms(center, rows, 0 * error), reach=value.reach + error)


def _settled(forms: Forms) -> Forms:
    """The same values, with any generators that stand for rounding errors summed into `error` again."""
    half = forms.rows.shape[1] // 2
    if forms.rows.indices.max(initial=0) < half:
        return forms
    error = (forms.error + abs(forms.rows[:, half:]).sum(1)[:, None]) * (1 + share(half))
    rows = forms.rows[:, :half]
    rows.resize(forms.rows.shape)
    return Forms(forms.center, rows, error)


def _scaled(rows: csr_array, factors: np.ndarray) -> csr_array:
    return with_data(rows, rows.data * np.repeat(factors, np.diff(rows.indptr)))


def _intervals(layer: Layer, values: list[_Value], known: Interval | None) -> tuple[np.ndarray, np.ndarray, Interval]:
    """The centres of the layer's sums, their rounding errors, and their bounds by interval arithmetic."""
    fields = zip(*((value.forms.center, value.forms.error, *value[1:]) for value in values), strict=True)
    centers, errors, reaches, los, his = map(layer.read, fields)
    rounding = share(layer.terms)
    center, middle = np.hsplit(layer.weights.times(NUMPY, np.c_[centers, (los + his) / 2]) + layer.bias, 2)
    spreads = np.c_[errors + rounding * reaches, (his - los) / 2 + rounding * np.maximum(-los, his)]
    error, spread = np.hsplit(layer.sizes.times(NUMPY, spreads) + rounding * layer.bias_size, 2)
    lo, hi = middle - spread, middle + spread
    return center, error, (np.fmax(lo, known[0]), np.fmin(hi, known[1])) if known else (lo, hi)


def _affine(
    layer: Layer, values: list[_Value], known: Interval | None, budget: Budget
) -> tuple[Forms, np.ndarray, Interval]:
    """The layer's sums, how far they can be from their centres, and the bounds that come for free.

    A ReLU that is surely off gets an empty row.
    """
    center, error, (lo, hi) = _intervals(layer, values, known)
    parts = [values[source].forms.rows for source in layer.sources]
    source = vstack(parts, format="csr") if len(parts) > 1 else parts[0]
    radius, held = np.zeros_like(center), [value.forms.rows.nnz for value in values]

    def push(tile: tuple[np.ndarray, np.ndarray, np.ndarray]) -> tuple[csr_array, np.ndarray]:
        budget.check()
        weights, own, read = tile
        live = (hi[own, 0] > 0) | (layer.function != "relu")
        varies = source.indptr[read + 1] > source.indptr[read]
        own, picked = own[live], source[read[varies]]
        used = used_columns(picked)
        budget.need(BYTES_PER_ENTRY * (sum(held) + len(own) * len(used)))
        block = product(weights[live][:, varies], narrowed(picked, used))
        radius[own] = (np.abs(block).sum(1, keepdims=True) + error[own]) * (1 + share(len(used)))
        lo[own], hi[own] = np.fmax(lo[own], center[own] - radius[own]), np.fmin(hi[own], center[own] + radius[own])
        live = (hi[own, 0] > 0) | (layer.function != "relu")
        held.append((piece := sparse(block[live], used, source.shape[1])).nnz)
        return piece, own[live]

    tiles = _tiles(layer)
    pieces, order = zip(*in_lanes(push, tiles, source.nnz > 2**13 * len(tiles)), strict=True)
    places = np.full(len(center), sum(map(len, order)))
    places[np.concatenate(order)] = np.arange(places[0])
    rows = vstack([*pieces, csr_array((1, source.shape[1]))], format="csr")[places]
    return Forms(center, rows, error), radius, (lo, hi)


def _tiles(layer: Layer) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Each tile's weights, its rows and its columns."""
    weights = layer.weights
    if isinstance(weights, Dense):
        return [(weights.values, np.arange(len(weights.values)), np.arange(weights.values.shape[1]))]
    counts = np.bincount(weights.places // weights.rows.shape[1])
    return [(v[:n], rows[:n], read) for v, rows, read, n in zip(*weights[:3], counts, strict=True)]


def _activate(
    layer: Layer, forms: Forms, radius: np.ndarray, bounds: Interval, first: int, places: np.ndarray
) -> tuple[_Value, Block]:
    """Fit the activation into a band around a line. A band wider than rounding gets a generator."""
    function, (lo, hi) = layer.function, bounds
    slope = chord_slope(function, lo, hi)
    low, high = band(function, slope, lo, hi)
    size = extent(function, lo, hi)
    is_bent = bent(function, lo, hi)
    is_rounded = is_bent | (function not in ("relu", "linear"))
    middle, half = (low + high) / 2, (high - low) / 2 + share(0) * size * is_rounded
    symbolic = is_bent & (half > share(1000) * size)
    index = np.flatnonzero(symbolic)
    own, scale = _settled(forms.take(index)), radius[index]
    fields = slope, middle, half, size * (1 + radius / np.where(symbolic, np.maximum(-lo, hi), 1)), lo, hi, layer.bias
    neurons = Neurons(own.center, scale, own.error / scale, *(x[index] for x in (*fields, layer.positions, places)))
    block = Block(function, _scaled(own.rows, 1 / scale[:, 0]), neurons)

    rows = _scaled(forms.rows, slope[:, 0]) + _symbols(index, half[index, 0], first, forms.rows.shape)
    reach = np.abs(slope) * (np.abs(forms.center) + radius) + np.abs(middle) + half
    error = np.abs(slope) * forms.error + half * ~symbolic + share(0) * reach
    low, high = image(function, lo, hi)
    slack = share(0) * size
    return _Value(Forms(slope * forms.center + middle, rows, error), reach, low - slack, high + slack), block
