"""`python -m benchmarks.guard [SET]`: how many proofs the guard against the model's own rounding costs.

Each image is verified as if the model ran in each dtype. In float64 the guard is all but absent.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np

from benchmarks import instances
from keras_mnbab.cli.common import silence_libraries
from keras_mnbab.graph.sources import load, open_source
from keras_mnbab.robustness import Neighbourhoods
from keras_mnbab.search.engine import Engine
from keras_mnbab.search.options import Options

DTYPES = "float64", "float32", "float16", "bfloat16"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.guard", description=__doc__)
    parser.add_argument("set", choices=instances.NETWORKS)
    parser.add_argument("--data", type=Path, default=instances.DEFAULT_DATA, metavar="FOLDER")
    parser.add_argument("--images", type=instances.image_list, default=range(100), metavar="0-9,12")
    parser.add_argument("--timeout", type=float, default=3, metavar="SECONDS")
    arguments = parser.parse_args()
    loaded = instances.load(arguments.set, arguments.data, arguments.images)
    images = [image for image in loaded if isinstance(image, instances.Image)]
    model = load(open_source(images[0].network))
    x, labels = np.array([image.x for image in images]), [image.label for image in images]
    near = Neighbourhoods.checked(model, [x], labels, images[0].epsilon, (0, 1), batched=True)
    for dtype in DTYPES:
        engine = Engine(replace(model, precision=float(ml_dtypes.finfo(dtype).eps)), Options())
        results = engine.decide_all(near.queries(), arguments.timeout)
        print(
            f"{dtype}: {sum(result.status == 'verified' for result in results)} of {len(images)} verified", flush=True
        )


if __name__ == "__main__":
    with silence_libraries():
        main()
