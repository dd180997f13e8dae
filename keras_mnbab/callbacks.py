"""Verification during `model.fit`."""

import hashlib
import inspect
import math
import warnings
from typing import Any

import keras
import numpy as np

from keras_mnbab import validation
from keras_mnbab.evaluation import datasets
from keras_mnbab.results import Report
from keras_mnbab.verifier import Verifier


class VerificationCallback(keras.callbacks.Callback):
    """Logs `val_verified_accuracy` and `val_adversarial_accuracy`. The true robust accuracy lies between them.

        verification = VerificationCallback(x_val, y_val, epsilon=0.1, clip=(0, 1))
        best = keras.callbacks.ModelCheckpoint("best.keras", "val_verified_accuracy", mode="max", save_best_only=True)
        model.fit(x, y, epochs=10, callbacks=[verification, best])

    It may stand anywhere in the list of callbacks, and it does not change what the model learns.

    Args:
        x: Samples along the first axis, or a `tf.data.Dataset` of `(x, y)`, which is read once, as training begins.
        y: Their labels, unless `x` is a dataset.
        epsilon: As in `Verifier.verify`.
        clip: As in `Verifier.verify`.
        budget: Seconds for each verified epoch. Samples left undecided widen the gap between the two figures.
        frequency: Verify after every so many epochs, and after the first and the last. Other epochs log NaN.
        suffix: Ends both logged names, to tell several of these callbacks apart.
        **options: Passed to `Verifier`.

    Attributes:
        reports: The `Report` of each verified epoch, by its index from 0.
        final_report: The `Report` for the weights that `fit` leaves in the model. They are not the last epoch's
            after `use_ema` or `restore_best_weights`.
    """

    def __init__(
        self,
        x: Any,
        y: Any = None,
        *,
        epsilon: Any,
        clip: Any = None,
        budget: float = 10.0,
        frequency: int = 1,
        suffix: str = "",
        **options: Any,
    ) -> None:
        super().__init__()
        if not isinstance(frequency, int | np.integer) or frequency < 1:
            raise ValueError(f"`frequency` must be a whole number of epochs, 1 or more. Received: {frequency!r}.")
        self._x, self._y = x, y
        self._epsilon, self._clip, self._options = epsilon, clip, options
        self._budget, self._frequency = validation.seconds(budget, "budget"), frequency
        self._names = f"val_verified_accuracy{suffix}", f"val_adversarial_accuracy{suffix}"
        self._last_word = keras.callbacks.LambdaCallback(on_train_end=self.on_train_end)
        self.reports: dict[int, Report] = {}
        self.final_report: Report | None = None

    def on_train_begin(self, logs: Any = None) -> None:
        self._first_watched = {
            callback.start_from_epoch
            for callback in self._take_place()
            if isinstance(callback, keras.callbacks.EarlyStopping)
        }
        if not self.model.built:
            self.model(_symbols(self._x))
        self._verifier = Verifier(self.model, **self._options)
        self._data = datasets.as_arrays(self._x, self._y, self._verifier.input_shapes)
        self._evaluate(budget=0)  # Bad data fails now, and not after an epoch.
        self._by_weights: dict[bytes, Report] = {}
        self.final_report = None

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs = {} if logs is None else logs
        if self._names[0] in logs:
            raise ValueError(f"`{self._names[0]}` is logged twice. Give each VerificationCallback its own `suffix`.")
        figures = math.nan, math.nan  # With no entry, History would skip the epoch and ModelCheckpoint would save it.
        if self._is_due(epoch):
            self.reports = {earlier: report for earlier, report in self.reports.items() if earlier < epoch}
            report = self.reports[epoch] = self._report()
            figures = report.verified_accuracy, report.adversarial_accuracy
        logs.update(zip(self._names, figures, strict=True))

    def on_train_end(self, logs: Any = None) -> None:
        self.final_report = self._report()

    def _is_due(self, epoch: int) -> bool:
        """The first figure that a monitor sees must be real: nothing counts as an improvement on NaN."""
        is_first = not self._by_weights or epoch in self._first_watched
        return is_first or (epoch + 1) % self._frequency == 0 or epoch + 1 == (self.params or {}).get("epochs")

    def _report(self) -> Report:
        """For the present weights. Under JAX, reading `self.model` is what brings them up to date."""
        key = hashlib.sha256(b"".join(weight.tobytes() for weight in self.model.get_weights())).digest()
        if key not in self._by_weights:
            self._by_weights[key] = self._evaluate(self._budget)
        return self._by_weights[key]

    def _evaluate(self, budget: float) -> Report:
        return self._verifier.evaluate(*self._data, self._epsilon, self._clip, budget=budget, progress=False)

    def _take_place(self) -> list[keras.callbacks.Callback]:
        """Moves ahead of the callbacks that may read the logs, and returns them. They keep their own order.

        Keras passes one `logs` down the list, so only later callbacks see an entry. `SwapEMAWeights` stays ahead,
        since it chooses the weights that the rest will save. `_last_word` follows any that restore weights.
        """
        running = _calling_list()
        if running is None or self not in running.callbacks:
            warnings.warn("Call VerificationCallback before any callback that reads its logs.", stacklevel=3)
            return []
        others = [callback for callback in running.callbacks if callback not in (self, self._last_word)]
        place = max((index + 1 for index, callback in enumerate(others) if _swaps_weights(callback)), default=0)
        for callback in others[:place]:
            if not _swaps_weights(callback) and not isinstance(callback, VerificationCallback):
                name = type(callback).__name__
                warnings.warn(f"{name} will not see `{self._names[0]}`. Put it after SwapEMAWeights.", stacklevel=3)
        running.callbacks = [*others[:place], self, *others[place:], self._last_word]
        return others


def _calling_list() -> keras.callbacks.CallbackList | None:
    """The list whose hook is running. Keras gives a callback no reference to it, so it is read off the stack."""
    frame = inspect.currentframe()
    while frame is not None:
        if isinstance(owner := frame.f_locals.get("self"), keras.callbacks.CallbackList):
            return owner
        frame = frame.f_back
    return None


def _swaps_weights(callback: keras.callbacks.Callback) -> bool:
    return isinstance(callback, keras.callbacks.SwapEMAWeights) and callback.swap_on_epoch


def _symbols(x: Any) -> Any:
    """Inputs on which to build a model that `fit` would build at its first step, from arrays or a batched dataset."""
    batch = x.element_spec[0] if isinstance(getattr(x, "element_spec", None), tuple) else x
    if not all(len(getattr(part, "shape", ())) > 1 for part in keras.tree.flatten(batch)):
        raise ValueError(
            "The model is not built yet, so `x` must be arrays of samples or a batched dataset of (x, y) pairs. "
            "Or start the model with `keras.Input`."
        )
    return keras.tree.map_structure(lambda part: keras.KerasTensor((None, *part.shape[1:])), batch)
