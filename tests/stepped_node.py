"""The node's parts in the test's own process, each step taken by hand, so races can be staged."""

import threading

import pytest
from sqlalchemy import select

from aiace_node.intake.completion import judge_quiet_series
from aiace_node.intake.scp import Listener
from aiace_node.intake.transfer import Sender, Transfer
from aiace_node.pipeline.deliver import deliver
from aiace_node.pipeline.segment import segment
from aiace_node.routing.rules import Rule
from aiace_node.settings import Destination
from aiace_node.store.node import open_node
from aiace_node.store.tables import Arrival, Series
from aiace_node.store.worklist import history
from tests.node import PlanningSystem, send, wait_until, write_settings
from tests.synthetic import to_bytes


class SteppedNode:
    def __init__(self, config, tps):
        self.config, self.tps = config, tps
        self.node = open_node(config)
        self.store, self.port = self.node.store, self.node.settings.dicom.port
        self.listener = Listener(self.node, threading.Event())

    def send(self, datasets, **titles):
        """By C-STORE, in one association."""
        assert send(self.port, datasets, **titles) == [0] * len(datasets)

    def transfer(self, datasets):
        """A transfer that has carried `datasets`, and is still open."""
        transfer = Transfer(self.store, Sender("scanner", 0, "CT1", "AIACE"))
        for dataset in datasets:
            transfer.receive(to_bytes(dataset))
        return transfer

    def take(self, datasets, fault=None):
        """One whole transfer and its quiet time; returns the series' history."""
        self.transfer(datasets).close(fault)
        return self.judge(datasets[0].SeriesInstanceUID)

    def judge(self, uid):
        """Waits until the series has been judged."""

        def is_judged():
            judge_quiet_series(self.node)
            with self.store.read() as session:
                series = session.get(Series, uid)
            return series and series.stage != "receiving"

        wait_until(is_judged, 20)
        return self.history(uid)

    def wait_for_arrivals(self, uid, count):
        def have_ended():
            with self.store.read() as session:
                ended = select(Arrival).where(Arrival.series_uid == uid, ~Arrival.is_open)
                return len(session.scalars(ended).all()) >= count

        wait_until(have_ended, 20)

    def segment(self, uid):
        for job in self.history(uid).jobs:
            segment(self.node, job.id)
        return self.history(uid)

    def deliver(self, uid):
        """One try at each of the series' deliveries, whether or not it is due or wanted."""
        for result in self.history(uid).results:
            for delivery in result.deliveries:
                deliver(self.node, delivery.id, delivery.ticket)
        return self.history(uid)

    def work(self, uid):
        self.segment(uid)
        return self.deliver(uid)

    def history(self, uid):
        with self.store.read() as session:
            return history(session, uid)

    def spooled(self):
        return set((self.store.data_dir / "spool").rglob("*.dcm"))

    def set_rule(self, **keys):
        self.node.rules = [Rule.model_validate(self.node.rules[0].model_dump() | keys)]

    def set_destination(self, name, **keys):
        settings = self.node.settings
        if "folder" not in keys:
            keys = {**dict(settings.destinations["tps"]), **keys}
        destination = Destination.model_construct(**keys)
        destinations = {**settings.destinations, name: destination}
        self.node.settings = settings.model_copy(update={"destinations": destinations})


@pytest.fixture(scope="module")
def _shared_node(tmp_path_factory, database_url):
    with PlanningSystem() as tps:
        folder = tmp_path_factory.mktemp("node")
        config = write_settings(folder, tps.port, quiet_seconds=0.01, database_url=database_url)
        stepped = SteppedNode(config, tps)
        listener = stepped.listener
        threading.Thread(target=listener.serve_forever, args=(0.02,), daemon=True).start()
        yield stepped
        listener.stop(0)


@pytest.fixture
def stepped(_shared_node):
    """Shared by a module's tests; settings, rules and the planning system's answer are put back."""
    node, tps = _shared_node.node, _shared_node.tps
    before = node.settings, node.rules, tps.answer
    yield _shared_node
    node.settings, node.rules, tps.answer = before
