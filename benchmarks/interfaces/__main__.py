"""Run all parts, or those named. Compressed series have 40 slices, and 1024 pixels has 130."""

import gc
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import ROOT, print_table
from benchmarks.interfaces import cases, clicks, commands, intake, models, structures

PARTS = {
    "intake": intake,
    "clicks": clicks,
    "structures": structures,
    "cases": cases,
    "commands": commands,
    "models": models,
}


def main(names):
    if unknown := set(names) - set(PARTS):
        sys.exit(f"There is no part {min(unknown)}; there are {', '.join(PARTS)}.")
    # An installed package has its bytecode, so a command must not be timed compiling it.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    gc.set_threshold(20_000)  # As in the node, or the collector would inflate the floors.
    (ROOT / "build").mkdir(exist_ok=True)
    for name in names or PARTS:
        # Not the system's temporary folder, which may be in memory, where a sync is free.
        with tempfile.TemporaryDirectory(dir=ROOT / "build") as folder:
            rows = [
                (feature, given, 1000 * seconds, floor, 1000 * floor_s, seconds / floor_s)
                for feature, given, seconds, floor, floor_s in PARTS[name].rows(Path(folder))
            ]
        print(f"\n{PARTS[name].__doc__}\n")
        print_table(("Feature", "Input", "ms", "Peer or floor", "ms", "Ratio"), rows)
        sys.stdout.flush()


main(sys.argv[1:])
