"""A real node that holds the real head-neck CT and its automatic contours."""

from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pydicom

from benchmarks.harness import unpacked
from tests.node import PlanningSystem, RunningNode

RULE = 'model = "head-neck"\nsend_to = ["tps"]\norder = {}\n[match]\nModality = "CT"'


@contextmanager
def served_ct():
    """Yields the node and the series' UID. Running its two rules in turn gives ever new jobs."""
    images = [pydicom.dcmread(path) for path in (unpacked("head-neck") / "ct").iterdir()]
    rules = {"real": RULE.format(1), "again": RULE.format(2)}
    with (
        TemporaryDirectory() as folder,
        PlanningSystem() as tps,
        RunningNode(Path(folder), tps, rules=rules) as node,
    ):
        node.send(images)
        node.wait_for_state(series_uid := str(images[0].SeriesInstanceUID), "done")
        yield node, series_uid
