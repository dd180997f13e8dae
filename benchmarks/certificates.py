"""`python -m benchmarks.certificates SET`: the time to prove each instance, and to read and check its certificate."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import keras_mnbab
from benchmarks import instances
from benchmarks.measure import WARM_UP_SECONDS
from keras_mnbab.cli.common import silence_libraries


def measure(instance: instances.Instance, timeout: float, path: Path) -> tuple[float, float, float, float] | None:
    """Seconds to prove, to save, and to read and check; and megabytes. Raises if the certificate is rejected."""
    verifier = keras_mnbab.Verifier(instance.network)
    call = instance.call(verifier)
    call(timeout=WARM_UP_SECONDS, certificate=True)
    if not (result := call(timeout=timeout, certificate=True)).certificate:
        return None
    start = time.perf_counter()
    result.certificate.save(path)
    saved = time.perf_counter()
    if verifier.check(path) != result.status:
        raise SystemExit(f"CONTRADICTED: {instance.name}")
    return result.seconds, saved - start, time.perf_counter() - saved, path.stat().st_size / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.certificates", description=__doc__)
    parser.add_argument("set", choices=instances.SETS)
    parser.add_argument("--data", type=Path, default=instances.DEFAULT_DATA, metavar="FOLDER")
    parser.add_argument("--images", type=instances.image_list, metavar="0-9,12")
    parser.add_argument("--timeout", type=float, default=60, metavar="SECONDS")
    arguments = parser.parse_args()
    line, rows = "prove {:6.2f} s, save {:5.2f} s, check {:6.2f} s, {:6.2f} MB  {}", []
    with tempfile.TemporaryDirectory() as folder:
        for instance in instances.load(arguments.set, arguments.data, arguments.images):
            if row := measure(instance, arguments.timeout, Path(folder) / "certificate"):
                rows.append(row)
            print(line.format(*row, instance.name) if row else f"undecided  {instance.name}", flush=True)
    print(line.format(*np.reshape(rows, (-1, 4)).sum(0), f"in all, for {len(rows)} certificates"))


if __name__ == "__main__":
    with silence_libraries():
        main()
