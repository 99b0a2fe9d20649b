"""The worklist, a new job and idling, with 100 and with 100,000 series in the database.

Each old series has a job, a result, a delivery, an event and one image's row.
"""

import statistics
import tempfile
import time
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path

import httpx
from sqlalchemy import insert

from aiace_node.store.tables import Delivery, Event, Job, ReceivedObject, Result, Series, now
from benchmarks.harness import median_seconds, print_table
from benchmarks.waiting import cpu_seconds
from tests.hook import Hook
from tests.node import PlanningSystem, RunningNode
from tests.synthetic import make_series

SIZES = 100, 100_000
QUIET_SECONDS = 0.05
IDLE_SECONDS = 13
JOBS = 9
VIEWS = {
    "Worklist": "/api/v1/series",
    "Worklist, needs attention": "/api/v1/series?state=held&state=kept&state=failed",
    "Worklist, done": "/api/v1/series?state=done",
    "Search for a protocol": "/api/v1/series?search=neck",
    "Search for one patient": "/api/v1/series?search=P0000007",
    "Metrics": "/metrics",
}


def old_rows(number, at):
    uid = f"1.2.826.0.1.3680043.8.498.{number * 7919**9 % 10**30}"
    identity = {"uid": uid, "patient_name": "Test^Phantom", "patient_id": f"P{number:07}"}
    identity |= {"protocol": "Head and neck", "description": "Planning CT 2.0 mm"}
    state = "held" if number <= 20 else "done"
    sender = {"source": "scanner", "calling_ae_title": "CT1", "called_ae_title": "AIACE"}
    own = {"id": number, "series_uid": uid}
    file = {"sop_instance_uid": f"{uid}.1", "path": f"results/{number}.dcm"}
    text = " ".join(identity.values()).casefold()
    times = {"received_at": at, "updated_at": at}
    rule = {"rule_name": "bone", "rule": {}, "model_name": "bone"}
    return {
        Series: {**identity, **sender, **times, "state": state, "search_text": text},
        Job: {**own, **rule, "revision": 1, "state": "done", "finished_at": at},
        Result: {**own, **file, "revision": 1, "kind": "automatic", "label": "AIACE"},
        Delivery: {"result_id": number, "destination": "tps", "path": "", "state": "sent"}
        | {"sent_at": at},
        Event: {**own, "at": at, "kind": "accepted", "message": "AIACE", "announced": True},
        ReceivedObject: {**own, **file, "kind": "slice", "source": "scanner"},
    }


def fill(store, count):
    """Within the retention time, so that they stay."""
    start = now() - timedelta(days=10)
    for first in range(1, count + 1, 10_000):
        numbers = range(first, min(first + 10_000, count + 1))
        rows = [old_rows(number, start + timedelta(seconds=number)) for number in numbers]
        with store.write() as session:
            for table in rows[0]:
                session.connection().execute(insert(table), [row[table] for row in rows])


def job_ms(node, tps):
    """From the first C-STORE to the structure set's arrival, less the quiet time."""
    images = make_series()
    start = time.perf_counter()
    node.send(images)
    tps.wait_for_structure_set(images[0].SeriesInstanceUID)
    return 1000 * (time.perf_counter() - start - QUIET_SECONDS)


def view_ms(node):
    headers = {"Authorization": f"Bearer {node.token()}"}
    with httpx.Client(base_url=node.url, headers=headers) as client:
        return [
            1000 * median_seconds(lambda path=path: client.get(path).raise_for_status(), 15)
            for path in VIEWS.values()
        ]


def idle_percent(nodes):
    pids = [[node.process.pid, *map(node.pid, ("receiver", "worker", "web"))] for node in nodes]
    time.sleep(1)  # The last delivery is still being wound up.
    before = [cpu_seconds(own) for own in pids]
    time.sleep(IDLE_SECONDS)
    return [
        100 * (cpu_seconds(own) - s) / IDLE_SECONDS for own, s in zip(pids, before, strict=True)
    ]


def main():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        tps, hook = stack.enter_context(PlanningSystem()), stack.enter_context(Hook())
        extra = f'[sources.drop]\nfolder = "drop"\n[webhook]\nurl = "{hook.url}"'
        nodes = []
        for size in SIZES:
            node = RunningNode(folder / str(size), tps, quiet_seconds=QUIET_SECONDS, extra=extra)
            fill(node.store, size)
            nodes.append(stack.enter_context(node))
            job_ms(node, tps)  # The model is still being loaded.
        views = zip(*map(view_ms, nodes), strict=True)
        rows = [[f"{name}, ms", *times] for name, times in zip(VIEWS, views, strict=True)]
        jobs = zip(*([job_ms(node, tps) for node in nodes] for _ in range(JOBS)), strict=True)
        rows.append(["A new job of 20 small slices, ms", *map(statistics.median, jobs)])
        rows.append(["Idle, all processes, % of a core", *idle_percent(nodes)])
    print_table(["", *(f"{size:,} series" for size in SIZES)], rows)


if __name__ == "__main__":
    main()
