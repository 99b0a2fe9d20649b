"""What every benchmark needs: the real data, the peers' interpreter, a clock and a table."""

import json
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def _required(variable, meaning):
    return os.environ.get(variable) or sys.exit(f"Set {variable} to {meaning}.")


def data_folder():
    return Path(_required("AIACE_TEST_DATA", "the folder of real test data")).resolve()


def unpacked(name):
    """The contents of dicom/NAME.tar.xz, kept under build/ between runs. Do not change them."""
    cache = ROOT / "build" / "benchmark-data"
    if not (cache / name).is_dir():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as partial:
            with tarfile.open(data_folder() / "dicom" / f"{name}.tar.xz") as archive:
                archive.extractall(partial, filter="data")
            Path(partial, name).rename(cache / name)
    return cache / name


def peer_command(name, *arguments):
    """The command that runs benchmarks/peers/NAME.py in the peers' environment."""
    python = _required("AIACE_PEERS_PYTHON", "the Python that has the peer libraries")
    return [python, "-m", f"benchmarks.peers.{name}", *map(str, arguments)]


def run_peer(name, *arguments):
    """The JSON that a peer script prints as its last line."""
    done = subprocess.run(
        peer_command(name, *arguments), cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True
    )
    return json.loads(done.stdout.splitlines()[-1])


def median_seconds(action, repeats=5):
    """The median time of `action()`, after one call to warm up."""
    action()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def peak_mb(pid="self"):
    """A process's peak resident size. Unlike getrusage's, it owes nothing to the parent's."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) // 1024


def print_table(header, rows):
    """A Markdown table; floats get three significant digits."""
    cells = [
        [f"{float(f'{cell:.3g}'):g}" if isinstance(cell, float) else str(cell) for cell in row]
        for row in (header, *rows)
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    for row in cells:
        print("| " + " | ".join(map(str.ljust, row, widths)) + " |")
