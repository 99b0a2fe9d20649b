"""One pair, from the files to every figure, against rt-utils plus surface-distance."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from aiace_node.dicom.folder import read_folder
from aiace_node.dicom.rtstruct_read import read_structure_set
from aiace_node.qa.compare import compare_files
from aiace_node.qa.sets import drawing_of
from aiace_node.settings import Qa
from benchmarks.harness import ROOT, median_seconds, peer_command, print_table, run_peer, unpacked
from tests.qa.shapes import shifted
from tests.qa.studies import structure_set


def all_moved(trial, ct_folder, path):
    """The hardest case for us: every vertex of every structure differs."""
    ct = read_folder(ct_folder)
    structures = drawing_of(read_structure_set(trial), ct.grid).structures
    path.write_bytes(structure_set(ct, {s.name: shifted(s.contours, 2, 1) for s in structures}))
    return path


def command_seconds(command):
    run = partial(subprocess.run, command, cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
    return median_seconds(run, 1)


def main():
    folder = unpacked("head-neck")
    trial, ct = folder / "rtstruct-trial.dcm", folder / "ct"
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for label, adjusted in (
            ("5 through Eclipse", folder / "rtstruct-eclipse.dcm"),
            ("14, all moved 2 mm", all_moved(trial, ct, Path(scratch, "moved.dcm"))),
        ):
            ours = median_seconds(partial(compare_files, trial, adjusted, ct, Qa()), 2)
            theirs = run_peer("qa_pair", trial, adjusted, ct)
            rows.append((label, "running process", ours, theirs, theirs / ours))
            command = [sys.executable, "-m", "aiace_node", "qa", "compare", trial, adjusted]
            ours = command_seconds([*command, "--ct", ct, "--json"])
            theirs = command_seconds(peer_command("qa_pair", trial, adjusted, ct, "--once"))
            rows.append((label, "whole command", ours, theirs, theirs / ours))
    print_table(("Structures", "Timed", "aiace-node, s", "Peers, s", "Times faster"), rows)


if __name__ == "__main__":
    main()
