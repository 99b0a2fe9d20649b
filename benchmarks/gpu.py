"""Everything that needs a GPU: agreement with the CPU, a full memory, the stages, clicks, nnU-Net.

Exits with 1 if a check fails. With --rehearse it runs on the CPU, with a small nnU-Net, and shows
only that the checks themselves work.
"""

import argparse
import pkgutil
import statistics
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch

from aiace_node.client import Client
from aiace_node.dicom.folder import read_folder
from aiace_node.dicom.pixels import load_image
from aiace_node.dicom.rtstruct_write import write_structure_set
from aiace_node.geometry.metrics import dice
from aiace_node.geometry.raster import rasterise
from aiace_node.models.device import REFERENCE
from aiace_node.models.segmenter import Segmenter
from aiace_node.models.store import ModelStore
from aiace_node.resources import bundled
from aiace_node.routing.drawing import draw
from aiace_node.routing.rules import load_rules
from benchmarks import click_latency, nnunet
from benchmarks.harness import print_table, unpacked
from benchmarks.served_ct import served_ct

RUNS = 5
STAGES = {
    "External": "models.segmenter.body_outline",
    "Resampling": "models.organs.resample",
    "Network": "models.engine.Engine.run_volume",
    "Plausibility": "models.segmenter.judge",
    "Outlines": "models.segmenter.trace",
    "Derived structures": "routing.drawing.apply_template",
}


def lowest_dice(first, second, ct):
    pairs = zip(first.segment(ct).structures[1:], second.structures[1:], strict=True)
    return min(dice(*(rasterise(s.contours, ct.grid) for s in pair)) for pair in pairs)


@contextmanager
def short_of_memory(segmenter, ct):
    """Leave less than a job takes. The CPU has no such limit, so there large inputs are refused."""
    if segmenter.engine.device.where.type == "cpu":
        limit = segmenter.engine.tile_voxels // 3 // 8  # The layer below is at half resolution.

        def refuse(_, inputs):
            if inputs[0][0, 0].numel() > limit:
                raise torch.OutOfMemoryError

        with segmenter.engine.network.down[0][-1].register_forward_pre_hook(refuse):
            yield
        return
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    idle = torch.cuda.memory_reserved()
    segmenter.segment(ct)
    allowed = idle + 0.4 * (torch.cuda.max_memory_allocated() - idle)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    yield
    torch.cuda.set_per_process_memory_fraction(1.0)


def profile(segmenter, series):
    seconds = defaultdict(float)

    def timed(stage, function):
        def run(*arguments, **options):
            start = time.perf_counter()
            result = function(*arguments, **options)
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            seconds[stage] += time.perf_counter() - start
            return result

        return run

    def job():
        drawing = draw(timed("Reading", load_image)(series), [segmenter], rule.structures)
        write = timed("Writing", write_structure_set)
        write(series, drawing.structures, model_name="head-neck", model_version="")

    (rule,) = (r for r in load_rules(bundled("routing_rules")) if r.name == "head_neck")
    with ExitStack() as stack:
        for stage, place in STAGES.items():
            name = f"aiace_node.{place}"
            stack.enter_context(patch(name, timed(stage, pkgutil.resolve_name(name))))
        for _ in range(RUNS):
            timed("Whole job", job)()
    whole = seconds.pop("Whole job")
    seconds |= {"The rest": whole - sum(seconds.values()), "Whole job": whole}
    rows = [(stage, 1000 * total / RUNS) for stage, total in seconds.items()]
    print_table((segmenter.device_name, "ms"), rows)


def click_ms():
    slices = list(click_latency.slices_to_edit())
    with served_ct() as (node, series_uid), Client(node.url, node.token()) as client:
        return statistics.median(click_latency.round_trips_ms(client, series_uid, slices))


def checks(rehearse):
    """(what, measured, target, whether it is met)"""
    series = read_folder(unpacked("head-neck") / "ct")
    ct, model = load_image(series), ModelStore().get("head-neck")
    segmenter, reference = Segmenter(model), Segmenter(model, REFERENCE).segment(ct)
    score = lowest_dice(segmenter, reference, ct)
    yield "Lowest Dice against the CPU in float32", f"{score:.4f}", ">= 0.99", score >= 0.99
    profile(segmenter, series)

    roomy = segmenter.engine.tile_voxels
    with short_of_memory(segmenter, ct):
        score = lowest_dice(segmenter, reference, ct)
    met = score >= 0.98 and segmenter.engine.tile_voxels < roomy
    yield "The same in smaller tiles, short of memory", f"{score:.4f}", ">= 0.98", met

    median_ms = click_ms()
    yield "A click's round trip, median ms", median_ms, "< 5", median_ms < 5
    score, times = nnunet.compare(full_size=not rehearse, repeats=1 if rehearse else 3)
    yield "Lowest Dice against nnU-Net", f"{score:.4f}", ">= 0.99", score >= 0.99
    yield "Times faster than nnU-Net", times, ">= 3", times >= 3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true")
    rehearse = parser.parse_args().rehearse
    if not (rehearse or torch.cuda.is_available()):
        sys.exit(f"torch {torch.__version__} sees no CUDA device. To rehearse: REHEARSE=1")
    rows = []
    try:
        for *row, met in checks(rehearse):
            rows.append((*row, "ok" if met else "FAILED"))
    finally:
        print_table(("Rehearsal" if rehearse else "Check", "Measured", "Target", ""), rows)
    sys.exit(any(row[-1] != "ok" for row in rows))


if __name__ == "__main__":
    main()
