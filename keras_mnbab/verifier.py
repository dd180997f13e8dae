"""The class that users call."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_mnbab import logic, radius, robustness, specs, validation, vnnlib
from keras_mnbab.backend.clock import Clock
from keras_mnbab.certificates.certificate import Certificate, load_certificate
from keras_mnbab.errors import UnsupportedModelError
from keras_mnbab.evaluation import datasets, tasks
from keras_mnbab.evaluation.dispatch import Dispatcher
from keras_mnbab.evaluation.parcel import Parcel
from keras_mnbab.evaluation.progress import new_bar
from keras_mnbab.evaluation.run import Evaluation, Settings
from keras_mnbab.graph.model import Source
from keras_mnbab.graph.sources import open_source
from keras_mnbab.loaded import Loaded
from keras_mnbab.packing import pack, packed, unpacked
from keras_mnbab.query import Query
from keras_mnbab.quiet import quietly
from keras_mnbab.radius import Curve, Radius
from keras_mnbab.results import DEFAULT_TIMEOUT, Report, Result, Status
from keras_mnbab.search.options import Options

if TYPE_CHECKING:
    from keras_mnbab.search.branching import Branching

_TRIAL_SIZE = 32


class Verifier:
    """Proves or refutes properties of one model.

        verifier = Verifier(model)
        result = verifier.verify(x, label, epsilon=0.01, clip=(0, 1))

    Inputs and outputs never have a batch axis, except in `evaluate`. A model with several inputs takes a list or a
    dict wherever one array would go. Each call answers for the weights that the model has at that moment.

    Args:
        model: A Keras model, or the path of a `.keras`, `.h5`, `.onnx` or `.tflite` file or of a SavedModel.
        trusted: Allow loading the file to run code stored in it, such as a Lambda layer's.
        attack: Search for counterexamples by gradient steps.
        box_cuts: Tighten each neuron's relaxation with cuts over the box of its inputs.
        tighten: Narrow neurons' bounds under the assumption that the property fails.
        multi_neuron: Constrain small groups of neurons jointly.
        hulls: How to find those constraints: "wrap" in closed form, or "cdd" exactly, with pycddlib.
        branching: How to choose the neuron to split: "acs", "babsr", or a scoring object.
        cost_adjusted: Weigh each split's score against its cost.
        rebound: Bound later layers again after a split. By default, only if `cost_adjusted`, which prices that.
        memory_limit: Bytes that the search may take, in each worker. By default, half of what is free.
        seed: Seeds every random choice.

    Raises:
        UnsupportedModelError: The model holds something that cannot be verified.
    """

    def __init__(
        self,
        model: Any,
        *,
        trusted: bool = False,
        attack: bool = Options.attack,
        box_cuts: bool = Options.box_cuts,
        tighten: bool = Options.tighten,
        multi_neuron: bool = Options.multi_neuron,
        hulls: str = Options.hulls,
        branching: str | Branching = Options.branching,
        cost_adjusted: bool = Options.cost_adjusted,
        rebound: bool | None = Options.rebound,
        memory_limit: int | None = Options.memory_limit,
        seed: int = Options.seed,
    ) -> None:
        self._options = Options(
            attack=attack,
            box_cuts=box_cuts,
            tighten=tighten,
            multi_neuron=multi_neuron,
            hulls=hulls,
            branching=branching,
            cost_adjusted=cost_adjusted,
            rebound=rebound,
            memory_limit=memory_limit,
            seed=seed,
        )
        with quietly():
            self._source = open_source(model, trusted=trusted)
        origin = Path(os.path.abspath(model)) if isinstance(model, str | os.PathLike) else model  # noqa: PTH100
        self._parcel = partial(Parcel.of, origin, trusted)
        self._loaded: Loaded | None = None
        shapes = [tuple(size or _TRIAL_SIZE for size in shape) for shape in self.input_shapes.values()]
        if any(None in shape for shape in self.input_shapes.values()):
            _refuse_early(self._source, shapes)
        else:
            self._current(shapes)

    @property
    def input_shapes(self) -> dict[str, validation.OpenShape]:
        """Each input's shape by name, in order. `None` is a size that is taken from the data."""
        return self._source.input_shapes

    def verify(
        self,
        x: Any,
        label: Any,
        epsilon: Any,
        clip: Any = None,
        timeout: float = DEFAULT_TIMEOUT,
        *,
        certificate: bool = False,
    ) -> Result:
        """Whether every input within `epsilon` of `x`, in each feature, is classified as `label`. A tie fails.

        Args:
            x: One sample.
            label: A class index or a one-hot row; 0 or 1 for a model with a single output.
            epsilon: One radius, or an array of them that broadcasts to the input. A radius of 0 fixes a feature.
            clip: `(low, high)`, the range of valid inputs. Each end is a number, an array or None.
            timeout: Seconds for the whole call, apart from one-off imports and compiling.
            certificate: Whether to keep the verdict's evidence, as `result.certificate`, for `check`.

        Returns:
            A result whose bounds bracket the least, over the region, of the label's logit less the best other one.
        """
        clock, timeout = Clock(), validation.seconds(timeout)
        loaded, queries = self._robustness(x, label, epsilon, clip)
        return loaded.answer(queries, timeout, clock, certificate)

    def evaluate(
        self,
        x: Any,
        y: Any = None,
        epsilon: Any = None,
        clip: Any = None,
        timeout: float = DEFAULT_TIMEOUT,
        *,
        budget: float | None = None,
        output: str | os.PathLike[str] | None = None,
        executor: Executor | None = None,
        progress: bool | None = None,
    ) -> Report:
        """`verify` for each sample of a data set, with at most `timeout` seconds for each.

        Args:
            x: Samples along the first axis, or a `tf.data.Dataset` of `(x, y)` pairs, batched or not.
            y: The labels, unless `x` holds them.
            epsilon: As for `verify`, and required.
            budget: Seconds for the whole call. They go first to the samples nearest a decision.
            output: A file to which each result is added as it comes. The same call later resumes from it.
            executor: Threads, spawned processes or a cluster, to verify samples side by side.
            progress: Whether to show a progress bar. By default, one appears after a few seconds.

        Raises:
            Interrupted: On Ctrl-C. It is a `KeyboardInterrupt` whose `report` holds the finished samples.
        """
        clock = _budget(budget)
        settings = Settings(validation.seconds(timeout), clock, None if output is None else Path(output), progress)
        if executor is not None and not isinstance(executor, Executor):
            raise ValueError(
                f"`executor` must be a concurrent.futures.Executor, such as a Dask client's `get_executor()`. "
                f"Received: {type(executor).__name__}."
            )
        x, y = datasets.as_arrays(x, y, self.input_shapes)
        loaded, near = self._neighbourhoods(x, y, epsilon, clip, batched=True)
        evaluation = Evaluation(loaded.model, loaded.engine, near, settings)
        if executor is None:
            return evaluation.run(partial(tasks.run_here, loaded.engine))
        return evaluation.run(Dispatcher(executor, loaded.engine, partial(self._parcel, loaded.model, self._options)))

    def radius(
        self,
        x: Any,
        label: Any,
        clip: Any = None,
        timeout: float = DEFAULT_TIMEOUT,
        *,
        tolerance: float = 0.01,
        progress: bool | None = None,
    ) -> Radius:
        """Brackets the least `epsilon` at which `verify` fails: a proof below, and a counterexample above.

        It stops once the bracket's width is at most `tolerance` times its upper end, or after `timeout` seconds.
        """
        clock, tolerance = Clock(validation.seconds(timeout)), validation.fraction(tolerance, "tolerance")
        loaded, near = self._neighbourhoods(x, label, 0, clip, batched=False)

        def decide(epsilon: float, seconds: float) -> Result:
            return loaded.engine.decide(next(near.within(epsilon).queries()), seconds)

        with new_bar(progress, "radius") as bar:
            found = radius.bracket(decide, near.x[0], near.reach, tolerance, clock, bar.update)
        return packed(found, loaded.model.inputs)

    def accuracy_curve(
        self,
        x: Any,
        y: Any = None,
        epsilons: Any = None,
        clip: Any = None,
        timeout: float = DEFAULT_TIMEOUT,
        *,
        budget: float | None = None,
        progress: bool | None = None,
    ) -> Curve:
        """`evaluate` at each of `epsilons`. A sample is verified only at radii that its other answers leave open.

        `timeout` is for one sample at one radius, and `budget` for the whole call.
        """
        clock, timeout, epsilons = _budget(budget), validation.seconds(timeout), validation.radii(epsilons)
        loaded, near = self._neighbourhoods(*datasets.as_arrays(x, y, self.input_shapes), 0, clip, batched=True)
        inputs = loaded.model.inputs

        def decide_all(samples: list[int], epsilon: float, seconds: float) -> list[Result]:
            settings = Settings(timeout, Clock(seconds), output=None, progress=False)
            evaluation = Evaluation(loaded.model, loaded.engine, near.only(samples).within(epsilon), settings)
            return [unpacked(each, inputs) for each in evaluation.run(partial(tasks.run_here, loaded.engine)).results]

        with new_bar(progress, "radius", len(epsilons)) as bar:
            radii = radius.sweep(decide_all, near.x, epsilons, clock, bar.update)
        return Curve(epsilons, tuple(packed(each, inputs) for each in radii))

    def prove(
        self,
        lower: Any,
        upper: Any,
        condition: Callable[[Any], Any],
        timeout: float = DEFAULT_TIMEOUT,
        *,
        certificate: bool = False,
    ) -> Result:
        """Whether `condition` holds of the model's outputs for every input with `lower <= x <= upper`.

            verifier.prove(lower, upper, lambda y: (y[0] > y[1]) & (2 * y[2] - y[3] < 5))

        `condition` receives the real outputs, so probabilities after a softmax, as symbolic arrays in the model's own
        structure. It returns linear comparisons joined by `&`, `|` and `~`. If that is an array, all of it must hold.
        """
        clock, timeout = Clock(), validation.seconds(timeout)
        loaded, queries = self._condition(lower, upper, condition)
        return loaded.answer(queries, timeout, clock, certificate)

    def verify_vnnlib(
        self,
        path: str | os.PathLike[str] | vnnlib.Property,
        timeout: float = DEFAULT_TIMEOUT,
        *,
        certificate: bool = False,
    ) -> Result:
        """Decides a VNN-LIB 1 or 2 file, or one already read. Verified is `unsat`, and falsified is `sat`."""
        clock, timeout = Clock(), validation.seconds(timeout)
        loaded, queries = self._vnnlib(path)
        return loaded.answer(queries, timeout, clock, certificate)

    def check(self, certificate: Certificate | str | os.PathLike[str], **about: Any) -> Status:
        """Confirms the verdict of a certificate, or of its file, on this model, with no search. Returns that verdict.

            verifier.check(result.certificate, x=x, label=label, epsilon=0.01, clip=(0, 1))

        Args:
            certificate: From a call with `certificate=True`.
            about: The property that it must be about: the arguments of `verify` or of `prove`, or `vnnlib=path`.
                With none, it is checked for the property stored in it.

        Raises:
            CertificateError: It cannot be read, is about another model or property, or does not show its verdict.
        """
        if isinstance(certificate, str | os.PathLike):
            certificate = load_certificate(certificate)
        if not isinstance(certificate, Certificate):
            raise ValueError(
                "Expected a certificate, or the path of one. A result has one only if it was decided with "
                f"`certificate=True`. Received: {type(certificate).__name__}."
            )
        queries: Sequence[Query] | None = None
        if not about:
            loaded = self._current(certificate.shapes_for(list(self.input_shapes.values())))
        elif about.keys() == {"vnnlib"}:
            loaded, queries = self._vnnlib(about["vnnlib"])
        elif about.keys() == {"lower", "upper", "condition"}:
            loaded, queries = self._condition(**about)
        elif about.keys() - {"clip"} == {"x", "label", "epsilon"}:
            loaded, queries = self._robustness(**about)
        else:
            raise TypeError(
                "A property is `x`, `label`, `epsilon` and perhaps `clip`; or `lower`, `upper` and `condition`; "
                f"or `vnnlib`. Received: {sorted(about)}."
            )
        return loaded.check(certificate, queries)

    def output_bounds(self, lower: Any, upper: Any, timeout: float = 0) -> tuple[Any, Any]:
        """`(low, high)`, in the outputs' shape, that hold in exact arithmetic for all `lower <= x <= upper`.

        By default there is no branching. With seconds to spend, the bounds close in on the exact range.
        """
        timeout = validation.seconds(timeout)
        loaded, box = self._box(lower, upper)
        low, high = loaded.engine.output_bounds(*box, timeout)
        outputs = loaded.model.outputs
        return outputs.pack(outputs.split(low)), outputs.pack(outputs.split(high))

    def predict(self, x: Any) -> Any:
        """The model's own outputs for one sample, such as a counterexample, in the model's own runtime."""
        loaded, samples = self._samples(x, batched=False)
        return pack(loaded.model.run(validation.flatten(samples))[0], loaded.model.outputs)

    def _robustness(self, x: Any, label: Any, epsilon: Any, clip: Any = None) -> tuple[Loaded, Sequence[Query]]:
        loaded, near = self._neighbourhoods(x, label, epsilon, clip, batched=False)
        return loaded, list(near.queries())

    def _condition(self, lower: Any, upper: Any, condition: Callable[[Any], Any]) -> tuple[Loaded, Sequence[Query]]:
        loaded, box = self._box(lower, upper)
        unsafe = specs.unsafe_formula(condition, loaded.model.outputs)
        cases = logic.to_cases(logic.expand(unsafe), loaded.model.outputs.size)
        return loaded, [Query(*box, cases, exact=partial(logic.holds, unsafe))]

    def _vnnlib(self, path: str | os.PathLike[str] | vnnlib.Property) -> tuple[Loaded, Sequence[Query]]:
        spec = path if isinstance(path, vnnlib.Property) else vnnlib.read(path)
        loaded = self._current(vnnlib.input_shapes(spec.declared, self.input_shapes))
        vnnlib.check_outputs(spec.declared, loaded.model.outputs)
        return loaded, spec.queries

    def _current(self, shapes: list[validation.Shape]) -> Loaded:
        version = self._source.version()
        if self._loaded is None or self._loaded.shapes != shapes or self._loaded.version != version:
            self._loaded = Loaded(self._source, version, shapes, self._options)
        return self._loaded

    def _samples(self, x: Any, *, batched: bool) -> tuple[Loaded, list[np.ndarray]]:
        samples = validation.samples(x, self.input_shapes, batched=batched)
        return self._current([array.shape[1:] for array in samples]), samples

    def _neighbourhoods(
        self, x: Any, y: Any, epsilon: Any, clip: Any, *, batched: bool
    ) -> tuple[Loaded, robustness.Neighbourhoods]:
        loaded, samples = self._samples(x, batched=batched)
        return loaded, robustness.Neighbourhoods.checked(loaded.model, samples, y, epsilon, clip, batched=batched)

    def _box(self, lower: Any, upper: Any) -> tuple[Loaded, tuple[np.ndarray, np.ndarray]]:
        loaded = self._current(validation.box_shapes(lower, upper, self.input_shapes))
        return loaded, validation.box(lower, upper, loaded.model.inputs)


def _refuse_early(source: Source, shapes: Sequence[validation.Shape]) -> None:
    """Reads a model with open sizes at a trial size, so that an unsupported layer shows before there is data."""
    try:
        source.read(shapes)
    except UnsupportedModelError:
        raise
    except ValueError:
        pass  # The trial size does not suit this model. It is read again at the data's size.


def _budget(seconds: float | None) -> Clock:
    return Clock(math.inf if seconds is None else validation.seconds(seconds, "budget"))
