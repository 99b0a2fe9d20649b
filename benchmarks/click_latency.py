"""A click's whole HTTP round trip, beside the bare forward pass of the paper's U-Net.

The clicks are on the real head-neck CT: three on each slice of nine organs, each on the true
boundary where the contour is furthest from it, starting from the data's distorted contours.
"""

import itertools
import statistics
import time

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import nn

from aiace_node.client import Client
from aiace_node.editing.request import Click
from aiace_node.geometry.trace import trace
from aiace_node.training.cases import read_nifti
from benchmarks.harness import median_seconds, print_table, unpacked
from benchmarks.served_ct import served_ct

CLICKS_PER_SLICE = 3
SMALLEST_PIXELS = 25


class PaperUNet(nn.Module):
    """Five levels from a width of 32, two convolutions each; image, mask and clicks go in."""

    def __init__(self):
        super().__init__()
        widths = [32 * 2**level for level in range(5)]
        self.down = nn.ModuleList(itertools.starmap(self._level, itertools.pairwise([3, *widths])))
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in widths[-2::-1])
        self.up = nn.ModuleList(self._level(2 * w, w) for w in widths[-2::-1])
        self.head = nn.Conv2d(32, 1, 1)

    @staticmethod
    def _level(inputs, outputs):
        first, second = (nn.Conv2d(n, outputs, 3, padding=1) for n in (inputs, outputs))
        return nn.Sequential(first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True))

    def forward(self, x):
        skips = [self.down[0](x)]
        for level in self.down[1:]:
            skips.append(level(nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for enlarge, level in zip(self.enlarge, self.up, strict=True):
            x = level(torch.cat([skips.pop(), enlarge(x)], dim=1))
        return self.head(x)


@torch.inference_mode()
def paper_forward_ms():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network, inputs = PaperUNet().eval().to(device), torch.rand(1, 3, 256, 256, device=device)
    return 1000 * median_seconds(lambda: network(inputs).cpu(), repeats=9)


def slices_to_edit():
    """(organ, z, starting polygons, true boundary points) for each slice."""
    folder = unpacked("head-neck")
    for path in sorted((folder / "masks").glob("*.nii.gz")):
        truth, start = (read_nifti(folder / part / path.name) for part in ("masks", "starts"))
        starts, areas = trace(start), (truth.voxels > 0).sum(axis=(1, 2))
        for z, boundary in trace(truth).items():
            if areas[truth.grid.slice_at(z)] >= SMALLEST_PIXELS and z in starts:
                yield path.name.removesuffix(".nii.gz"), z, starts[z], np.concatenate(boundary)


def furthest(boundary, polygons):
    return boundary[KDTree(np.concatenate(polygons)).query(boundary)[0].argmax()].tolist()


def round_trips_ms(client, series_uid, slices):
    for organ, z, polygons, boundary in slices:
        clicks = []
        for _ in range(CLICKS_PER_SLICE):
            clicks.append(Click((*furthest(boundary, polygons), z)))
            start = time.perf_counter()
            (polygons,) = client.edit(series_uid, organ, {z: polygons}, clicks).values()
            yield 1000 * (time.perf_counter() - start)


def during_jobs_ms(node, client, series_uid, slices, clicks=200):
    """Only clicks that began and ended while the worker was segmenting are counted."""

    def is_segmenting():
        return node.history(series_uid).series.state == "segmenting"

    times = []
    trips = round_trips_ms(client, series_uid, itertools.cycle(slices))
    for rule in itertools.cycle(["again", "real"]):
        client.call("POST", f"/series/{series_uid}/run", {"rule": rule})
        node.wait_for_state(series_uid, "segmenting")
        for trip_ms in trips:
            if not is_segmenting():
                break
            times.append(trip_ms)
        if len(times) >= clicks:
            return times


def main():
    slices = list(slices_to_edit())
    with served_ct() as (node, series_uid), Client(node.url, node.token()) as client:
        idle = list(round_trips_ms(client, series_uid, slices))
        busy = during_jobs_ms(node, client, series_uid, slices)
    paper_ms, median_ms = paper_forward_ms(), statistics.median(idle)
    rows = [
        (name, len(times), *np.percentile(times, [50, 95, 99]).tolist())
        for name, times in (("Round trip", idle), ("Round trip during segmentation", busy))
    ]
    rows.append(("The paper's U-Net, forward pass only", 9, paper_ms, "", ""))
    print_table(("", "Calls", "Median ms", "p95 ms", "p99 ms"), rows)
    print(f"\n{paper_ms / median_ms:.1f}x faster than the paper's forward pass;", end=" ")
    print(f"p99 is {np.percentile(idle, 99) / median_ms:.1f}x the median.")


if __name__ == "__main__":
    main()
