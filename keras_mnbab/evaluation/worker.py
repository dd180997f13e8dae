"""What an executor's workers run. A process loads a model once, and keeps it until it is given another."""

import os
import threading
import uuid
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakValueDictionary

from keras_mnbab.evaluation.parcel import Parcel
from keras_mnbab.evaluation.tasks import Attempt, Task
from keras_mnbab.search.engine import Engine

PROCESS = uuid.uuid4().hex
"""Names this process among those of every machine. A forked child inherits it."""

_PID = os.getpid()
_engines: WeakValueDictionary[str, Engine] = WeakValueDictionary()
_kept: list[Engine] = []
_loading = threading.Lock()


class Missing(NamedTuple):
    """The answer of a process that does not have the model."""

    process: str


def register(engine: Engine) -> str:
    """The key by which errands ask for `engine`. Threads of this process find it with nothing sent."""
    with _loading:
        key = next((key for key, known in _engines.items() if known is engine), uuid.uuid4().hex)
        _engines[key] = engine
    return key


@dataclass(frozen=True, eq=False, repr=False)
class Errand:
    """A task from the process `caller`. `serial` stops an executor that caches calls from repeating a `Missing`."""

    task: Task
    key: str
    parcel: Parcel | None
    caller: str
    serial: str

    def verify_samples(self) -> list[Attempt] | Missing:
        if self.caller == PROCESS and os.getpid() != _PID:
            raise ValueError(
                "TensorFlow is not safe in a forked process. "
                'Make the executor with `mp_context=multiprocessing.get_context("spawn")`.'
            )
        if self.task.left <= 0:
            return []
        engine = self._engine()
        return Missing(f"{PROCESS}-{os.getpid()}") if engine is None else self.task.run(engine)

    def _engine(self) -> Engine | None:
        with _loading:
            if self.key not in _engines and self.parcel is not None:
                _kept.clear()
                _kept.append(self.parcel.open())
                _engines[self.key] = _kept[0]
            return _engines.get(self.key)
