"""All of two-observers: agreement with surface-distance, and the full report, left in build/."""

import shutil
import time

import numpy as np

from benchmarks.harness import ROOT, data_folder, print_table
from tests.qa.studies import (
    TOLERANCES,
    Study,
    against_surface_distance,
    observed_masks,
    write_observers,
)

FOLDER = ROOT / "build" / "two-observers"
NOTE = (
    "Two observers, not a model: a radiographer's contours stand where the automatic ones would, "
    "and an oncologist's where the adjusted ones would. The dates are made up. Contours by Nikolov "
    "et al. 2018, CC BY 4.0."
)


def patients():
    return sorted((data_folder() / "two-observers").iterdir())


def make_study():
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    study = Study(FOLDER)
    write_observers(FOLDER, patients())
    start = time.perf_counter()
    assert study.import_pairs("--model-version", "radiographer (an observer, not a model)") == 0
    print(f"Measured and registered in {(time.perf_counter() - start) / 28:.1f} s a case.")
    assert study.run("report", "--out", FOLDER / "report.html", "--note", NOTE) == 0
    maps = [surface for organ in study.report().organs for surface in organ.maps]
    good, bad = sum(m.cases for m in maps), sum(len(m.flagged) for m in maps)
    print(f"{good} structures registered well, {bad} badly.")


def main():
    make_study()
    pairs = (pair for patient in patients() for pair in observed_masks(patient).values())
    apart = np.array([abs(np.subtract(*against_surface_distance(*pair))) for pair in pairs])
    print(f"Absolute difference from surface-distance over {len(apart)} structures:")
    columns = *np.percentile(apart, [50, 95, 100], axis=0), *TOLERANCES.values()
    print_table(
        ("Metric", "Median", "95th percentile", "Worst", "Allowed median", "Allowed worst"),
        zip(("Dice", "HD95, mm", "Surface Dice at 2 mm"), *columns, strict=True),
    )


if __name__ == "__main__":
    main()
