"""Pictures of answers. Each function returns the matplotlib axes that it drew on. Needs the `[plot]` extra."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keras_mnbab.display import COLOURS
from keras_mnbab.radius import Curve, Radius
from keras_mnbab.results import Report, Result

try:
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes
    from matplotlib.ticker import MaxNLocator, PercentFormatter
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("Plots need matplotlib: install this package with its `[plot]` extra.") from error

_TITLES = "original", "counterexample", "difference"


def counterexample(
    x: Any, found: Any, *, features: Sequence[str] | None = None, axes: Sequence[Axes] | None = None
) -> Sequence[Axes]:
    """A counterexample beside its original and their difference: as images if they are, and otherwise as bars.

    Args:
        x: The original sample. For a model with several inputs, draw one input at a time.
        found: A falsified `Result`, a `Radius`, or the counterexample itself.
        features: A name for each bar.
        axes: Three axes to draw on.
    """
    original, changed = _pair(x, found)
    if axes is None:
        axes = list(plt.subplots(1, 3, figsize=(7.5, 2.6), layout="constrained")[1])
    if features is None and (original.ndim == 2 or (original.ndim == 3 and original.shape[-1] == 3)):
        _images(axes, original, changed)
    else:
        _bars(axes, original.ravel(), changed.ravel(), features)
    for ax, title in zip(axes, _TITLES, strict=True):
        ax.set_title(title)
    return axes


def accuracy_curve(curve: Curve, ax: Axes | None = None) -> Axes:
    """The shares of samples verified, unknown and falsified, against epsilon."""
    return _shares(ax, "ε", curve.epsilons, curve.verified_accuracy, curve.adversarial_accuracy)


def epochs(reports: Mapping[int, Report], ax: Axes | None = None) -> Axes:
    """The same shares across training, from `VerificationCallback.reports`. Epochs count from 1, as `fit` prints."""
    if not reports:
        raise ValueError("There are no reports to draw. Pass the callback to `fit` first.")
    shares = np.array([(report.verified_accuracy, report.adversarial_accuracy) for report in reports.values()])
    ax = _shares(ax, "epoch", np.array(list(reports)) + 1, *shares.T)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return ax


def search(result: Result, ax: Axes | None = None) -> Axes:
    """The bounds on the worst margin closing over time. The search ends when both are on one side of zero."""
    ax = ax or _new_axes()
    seconds, lower, upper = np.array(result.history or [(result.seconds, result.lower_bound, result.upper_bound)]).T
    ax.axhline(0, color="black", linewidth=0.8)
    ax.fill_between(seconds, lower, upper, step="post", color=COLOURS["unknown"], alpha=0.4, linewidth=0)
    ax.step(seconds, upper, ".-", where="post", color=COLOURS["falsified"], label="worst input found")
    ax.step(seconds, lower, ".-", where="post", color=COLOURS["verified"], label="proved lower bound")
    ax.set(xlabel="seconds", ylabel="worst margin", title=str(result.status))
    ax.legend()
    return ax


def _new_axes() -> Axes:
    return plt.subplots(figsize=(5.5, 3.2), layout="constrained")[1]


def _shares(ax: Axes | None, name: str, along: np.ndarray, verified: np.ndarray, unbroken: np.ndarray) -> Axes:
    ax = ax or _new_axes()
    edges = [0 * verified, verified, unbroken, 0 * verified + 1]
    for (status, colour), low, high in zip(COLOURS.items(), edges, edges[1:], strict=False):
        if len(along) > 1:
            ax.fill_between(along, low, high, color=colour, linewidth=0, label=status)
        else:
            ax.bar(along, high - low, bottom=low, color=colour, label=status)
    ax.plot(along, verified, ".", color="black", markersize=4, clip_on=False)
    ax.set(xlabel=name, ylabel="samples", ylim=(0, 1), xmargin=0)
    ax.locator_params("x", nbins=5)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(reverse=True, framealpha=0.9)
    return ax


def _pair(x: Any, found: Any) -> tuple[np.ndarray, np.ndarray]:
    changed = found.counterexample if isinstance(found, Result | Radius) else found
    if changed is None:
        raise ValueError(f"There is no counterexample to draw. Received: {found!r}.")
    if isinstance(changed, dict) or (isinstance(changed, list) and changed is not found):
        raise ValueError("Draw one input at a time, as in `counterexample(x[key], result.counterexample[key])`.")
    original, changed = np.asarray(x, float).squeeze(), np.asarray(changed, float).squeeze()
    if original.shape != changed.shape:
        raise ValueError(f"`x` must have the counterexample's shape, {changed.shape}. Received: {original.shape}.")
    if original.ndim == 3 and original.shape[0] == 3 != original.shape[-1]:
        return np.moveaxis(original, 0, -1), np.moveaxis(changed, 0, -1)
    return original, changed


def _images(axes: Sequence[Axes], original: np.ndarray, changed: np.ndarray) -> None:
    """Both share one scale. In colour, the difference at a pixel is that of the channel that moved most."""
    both, difference = np.stack([original, changed]), np.atleast_3d(changed - original)
    for ax, image in zip(axes, (both - both.min()) / (np.ptp(both) or 1), strict=False):
        ax.imshow(image, cmap="gray_r", vmin=0, vmax=1)
    largest = np.take_along_axis(difference, np.abs(difference).argmax(-1, keepdims=True), -1)[..., 0]
    reach = np.abs(largest).max() or 1
    axes[2].figure.colorbar(axes[2].imshow(largest, cmap="RdBu_r", vmin=-reach, vmax=reach), ax=axes[2], shrink=0.8)
    for ax in axes:
        ax.set(xticks=[], yticks=[])


def _bars(axes: Sequence[Axes], original: np.ndarray, changed: np.ndarray, features: Sequence[str] | None) -> None:
    if features is not None and len(features) != len(original):
        raise ValueError(f"`features` must hold {len(original)} names. Received: {len(features)}.")
    places, colours = np.arange(len(original)), ("grey", "grey", COLOURS["falsified"])
    for ax, values, colour in zip(axes, (original, changed, changed - original), colours, strict=True):
        bars = ax.barh(places, values, color=colour)
        if features is not None:
            ax.bar_label(bars, fmt="%.3g", padding=2, fontsize=8)
            ax.margins(x=0.25)
        ax.invert_yaxis()
        ax.tick_params(left=ax is axes[0], labelleft=ax is axes[0])
    axes[1].sharex(axes[0])
    axes[0].autoscale(axis="x")
    if features is None:
        axes[0].yaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        axes[0].set_yticks(places, features, parse_math=False)
