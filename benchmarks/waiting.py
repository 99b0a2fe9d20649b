"""What the node's queues cost: the waits before and after a job, and the CPU used when idle."""

import os
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.harness import print_table
from tests.node import PlanningSystem, RunningNode
from tests.synthetic import make_series

RUNS = 9
IDLE_SECONDS = 10


def cpu_seconds(pids):
    stats = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
    return sum(int(stat[11]) + int(stat[12]) for stat in stats) / os.sysconf("SC_CLK_TCK")


def waits_ms(node, tps):
    images = make_series(slices=130)
    uid = images[0].SeriesInstanceUID
    arrived_at = []
    tps.answer = lambda _: arrived_at.append(time.time()) or 0
    node.send(images)
    quiet_at = node.history(uid).series.quiet_at
    tps.wait_for_structure_set(uid)
    (job,) = node.wait_for_state(uid, "done").jobs
    before_s = (job.started_at - quiet_at).total_seconds()
    return 1000 * before_s, 1000 * (arrived_at[0] - job.finished_at.timestamp())


def main():
    watched = '[sources.drop]\nfolder = "drop"'
    with (
        tempfile.TemporaryDirectory() as folder,
        PlanningSystem() as tps,
        RunningNode(Path(folder), tps, extra=watched) as node,
    ):
        waits_ms(node, tps)  # The model is still being loaded.
        before, after = zip(*(waits_ms(node, tps) for _ in range(RUNS)), strict=True)
        pids = [node.process.pid, *map(node.pid, ("receiver", "worker", "web"))]
        time.sleep(1)  # The last delivery is still being wound up.
        start = cpu_seconds(pids)
        time.sleep(IDLE_SECONDS)
        idle = (cpu_seconds(pids) - start) / IDLE_SECONDS
    print_table(
        ["", "Median", "Worst"],
        [
            [
                "End of the quiet time to the job's start, ms",
                statistics.median(before),
                max(before),
            ],
            ["Result to its arrival by C-STORE, ms", statistics.median(after), max(after)],
            ["Idle, all processes, % of a core", 100 * idle, ""],
        ],
    )


if __name__ == "__main__":
    main()
