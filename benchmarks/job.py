"""The whole job on the real CT, beside SimpleITK, MONAI and rt-utils with the same weights.

The node's time runs from the end of the quiet time until the RTSTRUCT has arrived over DICOM,
through `aiace-node serve`. The other stack's runs from a folder to a file, with no queue, records
or network. Both are warm. Memory is the peak resident size of the process that does the job;
the job's part is what comes on top of the libraries and the loaded model.
"""

import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pydicom

from aiace_node.dicom.folder import read_folder
from aiace_node.dicom.rtstruct_read import read_structure_set
from aiace_node.geometry.metrics import dice
from aiace_node.geometry.raster import rasterise
from aiace_node.models.store import ModelStore
from benchmarks.harness import ROOT, peak_mb, print_table, run_peer, unpacked
from benchmarks.receiving import seconds_to_send, write_copy
from tests.node import PlanningSystem, RunningNode
from tests.synthetic import to_bytes

RUNS = 5
QUIET_SECONDS = 0.5
RULE = 'model = "head-neck"\nsend_to = ["tps"]\n[match]\nProtocolName = ["*head*neck*"]\n'


def real_images():
    """Feet to head."""
    images = [pydicom.dcmread(path) for path, _ in read_folder(unpacked("head-neck")).slices]
    for image in images:
        image.ProtocolName = "Head and neck"
        # rt-utils fails on a CT that lacks these.
        image.StudyTime = image.PatientBirthDate = image.PatientSex = ""
    return images


@contextmanager
def fresh_node():
    """The node, its planning system, and an empty folder for images."""
    # Not the system's temporary folder, which may be in memory, where a sync is free.
    with tempfile.TemporaryDirectory(dir=ROOT / "build") as name, PlanningSystem() as tps:
        (folder := Path(name, "ct")).mkdir()
        options = {"rules": {"head_neck": RULE}, "quiet_seconds": QUIET_SECONDS}
        with RunningNode(Path(name, "node"), tps, **options) as node:
            node.wait_until(lambda: "model head-neck is on" in node.log)
            yield node, tps, folder


def job_seconds(node, tps, folder, images):
    """Send `images` as a new series, and time its job."""
    series_uid = write_copy(images, folder)
    arrivals = []
    tps.answer = lambda _: arrivals.append(time.perf_counter()) or 0
    seconds_to_send(folder, node.port)
    quiet_ends = time.perf_counter() + QUIET_SECONDS
    tps.wait_for_structure_set(series_uid)
    return arrivals[0] - quiet_ends


def main():
    images = real_images()
    with fresh_node() as (node, tps, folder):
        idle_mb = peak_mb(node.pid("worker"))
        times = [job_seconds(node, tps, folder, images) for _ in range(RUNS + 1)]
        seconds, worker_mb = statistics.median(times[1:]), peak_mb(node.pid("worker"))
        others_mb = sum(map(peak_mb, (node.process.pid, node.pid("receiver"), node.pid("web"))))
        node.stop()
        out = folder.with_name("peer.dcm")
        peer = run_peer("job", folder, ModelStore().get("head-neck").folder, out, 3)
        grid = read_folder(folder).grid
        sets = (read_structure_set(source) for source in (to_bytes(tps.received[-1]), out))
        ours, theirs = ({s.name: s.contours for s in one.structures} for one in sets)
    agreement = [dice(rasterise(ours[name], grid), rasterise(theirs[name], grid)) for name in ours]
    node_row = seconds, worker_mb, worker_mb - idle_mb
    peer_row = peer["seconds"], peer["peak_mb"], peer["peak_mb"] - peer["idle_mb"]
    print_table(
        ("512 x 512 x 130", "Seconds", "Peak MB", "Of which the job's"),
        [
            ("aiace-node", *node_row),
            ("SimpleITK, MONAI, rt-utils", *peer_row),
            ("Ratio", *(b / a for a, b in zip(node_row, peer_row, strict=True))),
        ],
    )
    print(f"The node's other three processes peak at {others_mb} MB together.")
    print(f"Median Dice between the two results: {statistics.median(agreement):.2f}")


if __name__ == "__main__":
    main()
