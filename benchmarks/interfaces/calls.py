"""Calling a node as its users do: by DICOM, by command and by HTTP."""

import http.client
import subprocess
import sys
import time
from contextlib import contextmanager

from pydantic_core import from_json, to_json
from sqlalchemy import text

from benchmarks.interfaces import floors, inputs
from benchmarks.interfaces.floors import seconds
from benchmarks.job import QUIET_SECONDS, RULE
from benchmarks.receiving import dcmtk
from tests.node import PlanningSystem, RunningNode

RECORDS = "typer, pydantic.main, sqlalchemy.orm"
DICOM = "typer, pydantic.main, numpy, pydicom"
NETWORK = f"{DICOM}, scipy.ndimage, torch"
SURFACES = f"{DICOM}, scipy.spatial, scipy.ndimage"

KEEPING = "order = 1\nkeep_back = true\n" + RULE.replace("*head*neck*", "none")
_PROPOSALS = {"JPEG Lossless": "-xs", "JPEG-LS": "-xt", "JPEG 2000": "-xv", "RLE": "-xr"}


@contextmanager
def running(folder, rules=None, **options):
    """By default with the usual rule, and one that is only run by name and keeps its result."""
    rules = {"head_neck": RULE, "kept": KEEPING} if rules is None else rules
    with (
        PlanningSystem() as tps,
        RunningNode(
            folder / "node", tps, rules=rules, quiet_seconds=QUIET_SECONDS, **options
        ) as node,
    ):
        node.wait_until(lambda: not rules or "model head-neck is on" in node.log)
        yield node


def store(name, port, folder=None):
    """One of `inputs.SERIES` by DCMTK's storescu, in the transfer syntax that it has."""
    options = _PROPOSALS.get(name, "-x="), "--scan-directories", folder or inputs.series(name)
    if dcmtk("storescu", port, *options):
        raise SystemExit(f"storescu failed on {name}")


def hold(node, name):
    """Has a node without rules keep a series, and returns its UID."""
    store(name, node.port)
    node.wait_for_state(uid := inputs.uid(name), "unmatched")
    return uid


def wait_for_tasks(node):
    """So that none runs beside the next timing."""
    query = text("SELECT 1 FROM workflow_status WHERE status IN ('ENQUEUED', 'PENDING')")
    with node.store.read() as session:
        while session.scalar(query):
            time.sleep(0.1)


def command(*arguments, repeats=1):
    line = [sys.executable, "-m", "aiace_node", *map(str, arguments)]
    return seconds(lambda: subprocess.run(line, check=True, stdout=subprocess.DEVNULL), repeats)


class Api:
    """Times end with the answer's last byte; the caller's own JSON work is left out."""

    def __init__(self, node):
        self.headers = {"Authorization": f"Bearer {node.token()}"}
        self._connection = http.client.HTTPConnection(node.url.removeprefix("http://"))
        self.empty_s = self.time("GET", "/healthz", repeats=51)

    def time(self, method, path, body=None, repeats=1):
        is_file = isinstance(body, bytes)
        self.sent = body if is_file or body is None else to_json(body)
        kind = {"Content-Type": f"application/{'dicom' if is_file else 'json'}"}
        path = path if path in ("/healthz", "/metrics") else f"/api/v1{path}"
        self.method, self.path = method, path

        def call():
            self._connection.request(method, path, self.sent, self.headers | kind)
            response = self._connection.getresponse()
            self.received = response.read()
            assert response.status < 300, (path, self.received)

        return seconds(call, repeats)

    @property
    def answer(self):
        return from_json(self.received)

    def json_s(self):
        """An empty request, and the last call's JSON parsed and written by pydantic's core."""
        answer = self.answer if self.received[:1] in (b"{", b"[") else None
        return self.empty_s + seconds(lambda: (from_json(self.sent or b"0"), to_json(answer)))

    def read(self, route, given, path, repeats=9):
        """The row of a route that only reads records."""
        taken = self.time("GET", path, repeats=repeats)
        return f"GET {route}", given, taken, "empty request + JSON", self.json_s()

    def write(self, route, given, path, body=None):
        taken = self.time(route.split()[0], path, body)
        floor_s = self.json_s() + floors.one_commit()
        return route, given, taken, "empty request + JSON + sync", floor_s
