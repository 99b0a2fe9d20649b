"""Memory, open files and threads of each process, over 500 small series of different sizes."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.harness import print_table
from tests.node import PlanningSystem, RunningNode
from tests.synthetic import make_series

SERIES, STEP = 500, 100
ROLES = "receiver", "worker", "web"


def usage(pid):
    status = dict(
        line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines()
    )
    files = len(list(Path(f"/proc/{pid}/fd").iterdir()))
    return f"{int(status['VmRSS'].split()[0]) // 1024} / {files} / {int(status['Threads'])}"


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        PlanningSystem() as tps,
        RunningNode(Path(folder), tps) as node,
        ThreadPoolExecutor(4) as senders,
    ):

        def send(number):
            node.send(images := make_series(slices=3 + number % 7))
            return images[0].SeriesInstanceUID

        pids = {"serve": node.process.pid} | {role: node.pid(role) for role in ROLES}
        rows = []
        for first in range(0, SERIES, STEP):
            for uid in list(senders.map(send, range(first, first + STEP))):
                node.wait_for_state(uid, "done")
            rows.append([first + STEP, *map(usage, pids.values())])
        assert all(node.pid(role) == pids[role] for role in ROLES), "a process was restarted"
    print("Resident MB / open files / threads")
    print_table(["Series", *pids], rows)


if __name__ == "__main__":
    main()
