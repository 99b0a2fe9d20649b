"""The whole job on 130 slices and on 1,300, each through a fresh `aiace-node serve`.

The long series are the real CT's slices repeated: the same anatomy in thin slices, and a 1.9 m scan
whose chest goes on downwards. Time and memory are measured as in `benchmarks.job`.
"""

import copy
import statistics

import numpy as np

from benchmarks.harness import peak_mb, print_table
from benchmarks.job import fresh_node, job_seconds, real_images

CHEST_SLICES = 10


def restacked(images, order, step_mm):
    x_mm, y_mm, _ = images[0].ImagePositionPatient
    for number, index in enumerate(order):
        image = copy.deepcopy(images[index])
        image.ImagePositionPatient = [x_mm, y_mm, round(number * step_mm, 2)]
        yield image


def measure(images, order, step_mm, runs):
    with fresh_node() as (node, tps, folder):
        job_seconds(node, tps, folder, images)  # Warms up, as in benchmarks.job.
        times = [
            job_seconds(node, tps, folder, restacked(images, order, step_mm)) for _ in range(runs)
        ]
        return statistics.median(times), peak_mb(node.pid("worker"))


def main():
    images = real_images()
    real = np.arange(len(images))
    chest = np.resize(np.r_[:CHEST_SLICES, CHEST_SLICES - 1 : -1 : -1], 4 * len(real))
    results = {
        "130 x 3 mm": measure(images, real, 3.0, runs=3),
        "1,300 x 0.3 mm": measure(images, real.repeat(10), 0.3, runs=1),
        "1,300 x 1.5 mm": measure(images, np.r_[chest, real].repeat(2), 1.5, runs=1),
    }
    base_s, base_mb = results["130 x 3 mm"]
    print_table(
        ("Slices", "Seconds", "Times", "Peak MB", "Times"),
        [(name, s, s / base_s, mb, mb / base_mb) for name, (s, mb) in results.items()],
    )


if __name__ == "__main__":
    main()
