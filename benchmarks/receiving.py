"""Durable receiving: the node beside Orthanc, both fed the real CT by DCMTK's storescu.

Each run sends a copy under new UIDs, so that nobody can skip a repeat. Both sync every image
before answering. The time is storescu's, from its start until the association is released.
"""

import json
import os
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pydicom
from pydicom.uid import generate_uid

from benchmarks.harness import ROOT, print_table, unpacked
from tests.node import RunningNode, wait_until
from tests.programs import find_program, free_port

RUNS = 7
# DCMTK, which Orthanc is built on too, otherwise waits 40 ms an image on Nagle's algorithm.
ENVIRONMENT = {**os.environ, "TCP_NODELAY": "1"}


def dcmtk(program, port, *arguments):
    command = [find_program(program), "-aet", "CT1", "-aec", "AIACE", "127.0.0.1", str(port)]
    return subprocess.run([*command, *arguments], env=ENVIRONMENT, capture_output=True).returncode


@contextmanager
def listening(command, port):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=ENVIRONMENT, **quiet) as process:
        try:
            wait_until(lambda: dcmtk("echoscu", port) == 0)
            yield port
        finally:
            process.terminate()


def orthanc(folder):
    port = free_port()
    settings = {
        "DicomAet": "AIACE",
        "DicomPort": port,
        "HttpServerEnabled": False,
        "StorageDirectory": str(folder / "orthanc"),
        "IndexDirectory": str(folder / "orthanc"),
        "SyncStorageArea": True,
        "MaximumPduLength": 131072,
    }
    (folder / "orthanc.json").write_text(json.dumps(settings))
    return listening([find_program("Orthanc"), folder / "orthanc.json"], port)


def storescp(folder):
    port = free_port()
    (folder / "storescp").mkdir()
    options = ["--max-pdu", "131072", "-od", folder / "storescp", str(port)]
    return listening([find_program("storescp"), *options], port)


def write_copy(images, folder):
    series_uid = generate_uid()
    for number, image in enumerate(images):
        image.SeriesInstanceUID = series_uid
        image.SOPInstanceUID = image.file_meta.MediaStorageSOPInstanceUID = generate_uid()
        image.save_as(folder / f"{number}.dcm")
    return series_uid


def seconds_to_send(folder, port):
    os.sync()
    start = time.perf_counter()
    if dcmtk("storescu", port, "--scan-directories", folder):
        raise SystemExit(f"storescu failed on port {port}")
    return time.perf_counter() - start


def main():
    images = [pydicom.dcmread(path) for path in (unpacked("head-neck") / "ct").iterdir()]
    # Not the system's temporary folder, which may be in memory, where a sync is free.
    with tempfile.TemporaryDirectory(dir=ROOT / "build") as name:
        folder = Path(name)
        (copy := folder / "copy").mkdir()
        with (
            RunningNode(folder / "node", rules={}, quiet_seconds=3600) as node,
            orthanc(folder) as orthanc_port,
            storescp(folder) as storescp_port,
        ):
            ports = {
                "aiace-node": node.port,
                "Orthanc": orthanc_port,
                "DCMTK storescp (no sync, no index)": storescp_port,
            }
            times = {name: [] for name in ports}
            for _ in range(RUNS):
                series_uid = write_copy(images, copy)
                for name, port in ports.items():
                    times[name].append(seconds_to_send(copy, port))
                assert node.history(series_uid).series.image_count == len(images)
    medians = {name: statistics.median(runs) for name, runs in times.items()}
    print_table(
        ["Receiver", f"{len(images)} images, s", "Per image, ms", "Speed against Orthanc"],
        [[n, s, 1000 * s / len(images), medians["Orthanc"] / s] for n, s in medians.items()],
    )


if __name__ == "__main__":
    main()
