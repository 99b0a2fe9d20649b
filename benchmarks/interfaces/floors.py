"""The least that each kind of work can take on this machine, and the clock."""

import os
import statistics
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from time import perf_counter as clock

import pydicom
import torch

from aiace_node.geometry.structure import bounds_mm
from aiace_node.models.device import choose_device
from aiace_node.models.engine import Engine
from aiace_node.models.store import ModelStore
from aiace_node.models.unet import build_network
from benchmarks.harness import ROOT


def seconds(action, repeats=1):
    """The median, with no warming up."""
    times = []
    for _ in range(repeats):
        start = clock()
        action()
        times.append(clock() - start)
    return statistics.median(times)


def writing(contents):
    """Each to a file of its own, synced with its name."""
    with tempfile.TemporaryDirectory(dir=ROOT / "build") as folder:
        names = os.open(folder, os.O_RDONLY)

        def write():
            for number, data in enumerate(contents):
                with Path(folder, str(number)).open("wb", buffering=0) as file:
                    file.write(data)
                    os.fsync(file.fileno())
                os.fsync(names)

        taken = seconds(write)
        os.close(names)
    return taken


@cache
def one_commit():
    return writing([bytes(4096)] * 10) / 10


def decoding(paths):
    """By pydicom, on one thread."""
    return seconds(lambda: [pydicom.pixels.pixel_array(path).shape for path in paths])


def parsing(path):
    """A structure set's coordinates, from their text to floats."""
    texts = [
        contour.get_item("ContourData").value
        for roi in pydicom.dcmread(path).ROIContourSequence
        for contour in roi.get("ContourSequence", [])
    ]
    return seconds(lambda: [list(map(float, text.split(b"\\"))) for text in texts])


@cache
@torch.inference_mode()
def forward(model_name, size, threads=None):
    """The network alone, warm, in the node's precision."""
    engine = Engine(model := ModelStore().get(model_name))
    network, channels = engine.network, build_network(model.manifest).stem[0].in_channels
    size = [n + -n % network.stride for n in size]
    inputs = torch.rand(1, channels, *size)
    inputs = inputs.to(engine.device.where, engine.device.dtype, memory_format=network.layout)
    usual = torch.get_num_threads()
    torch.set_num_threads(threads or usual)

    def run():
        if len(size) == 2:
            return network(inputs).cpu()
        # Quicker than the volume whole, whose fresh memory costs as much as its arithmetic.
        slabs = network.in_slabs(lambda part: inputs[:, :, part], size[0], 12)
        return [logits.cpu().shape for _, logits in slabs]

    run()
    taken = seconds(run, 21 if len(size) == 2 else 3)
    torch.set_num_threads(usual)
    return taken


def training(model_name, batch):
    """One step's forward and backward pass, warm, in the node's precision."""
    network, device = build_network(ModelStore().get(model_name).manifest), choose_device()
    inputs = torch.rand(batch[0], network.stem[0].in_channels, *batch[1:], device=device.where)
    network.to(device.where)

    def step():
        with torch.autocast(device.where.type, torch.bfloat16, device.dtype != torch.float32):
            network(inputs).float().mean().backward()

    step()
    return seconds(step, 3)


def segmenting(structure_set):
    """The forward pass over the box round the body that `structure_set` outlines."""
    (body,) = (one.contours for one in structure_set.structures if one.roi_type == "EXTERNAL")
    low, high = bounds_mm(body)
    steps = (high - low) / ModelStore().get("head-neck").manifest.spacing_mm
    return forward("head-neck", tuple(int(n) for n in steps[::-1]))


@cache
def importing(libraries):
    """An interpreter that imports these, collects no garbage, and leaves at once."""
    command = [
        sys.executable,
        "-c",
        f"import gc, os; gc.disable(); import {libraries}; os._exit(0)",
    ]
    return seconds(lambda: subprocess.run(command, check=True), 1 if "torch" in libraries else 3)
