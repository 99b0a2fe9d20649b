"""Prometheus metrics. They are read from the database, so they cover every machine's workers.

No label comes from DICOM: only states, kinds of event and the settings' own names.
"""

import shutil
import threading
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from sqlalchemy import false, func, select
from sqlalchemy.orm import Session

from aiace_node.settings import WEBHOOK_TEXTS
from aiace_node.store import presence
from aiace_node.store.node import Node
from aiace_node.store.qa import QaReturn
from aiace_node.store.tables import Delivery, Event, Job, Result, Series, now

_UNFINISHED = "receiving", "held", "queued", "segmenting", "kept", "sending", "failed"
_STAGES = "receive", "queue", "segment", "deliver"
_STAGE_BUCKETS_S = 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600
_EDIT_BUCKETS_S = 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2.5
_OVERLAP = timedelta(minutes=5)
"""A row's time is set before it is committed, and by another machine's clock."""


class Metrics:
    """Counters and histograms start with the process, as Prometheus expects."""

    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        self.edit_seconds = Histogram(
            "aiace_edit_seconds", "A click's edit", buckets=_EDIT_BUCKETS_S, registry=registry
        )
        self._stage_seconds = Histogram(
            "aiace_stage_seconds", "A stage", ["stage"], buckets=_STAGE_BUCKETS_S, registry=registry
        )
        self._events = Counter("aiace_events", "Events", ["kind"], registry=registry)
        # A series that first appears at 1 would show no increase.
        for kind in WEBHOOK_TEXTS:
            self._events.labels(kind)
        for stage in _STAGES:
            self._stage_seconds.labels(stage)
        self._lock = threading.Lock()
        self._since = now()
        self._counted: set[tuple[str, int]] = set()
        self._gauges: list[Metric] = []
        registry.register(self)

    def collect(self) -> list[Metric]:
        return self._gauges

    def render(self, node: Node) -> bytes:
        with self._lock, node.store.read() as session:
            started_at = now()
            self._count_what_is_new(session)
            self._since = max(self._since, started_at - _OVERLAP)
            self._gauges = list(_gauges(node, session))
            return generate_latest(self._registry)

    def _count_what_is_new(self, session: Session) -> None:
        counted = set()
        for stage, number, start, end in _stages(session, self._since):
            if (stage, number) not in self._counted:
                self._stage_seconds.labels(stage).observe(max((end - start).total_seconds(), 0))
            counted.add((stage, number))
        events = select(Event.id, Event.kind).where(Event.at >= self._since)
        for number, kind in session.execute(events):
            if ("event", number) not in self._counted:
                self._events.labels(kind).inc()
            counted.add(("event", number))
        self._counted = counted


def _stages(session: Session, since: datetime) -> Iterator[tuple[str, int, datetime, datetime]]:
    jobs = select(Job, Series.received_at).join(Series).where(Job.finished_at >= since)
    for job, received_at in session.execute(jobs):
        if job.state == "done" and job.started_at and job.finished_at:
            first = select(func.min(Job.id)).where(Job.series_uid == job.series_uid)
            if session.scalar(first) == job.id:
                yield "receive", job.id, received_at, job.created_at
            yield "queue", job.id, job.created_at, job.started_at
            yield "segment", job.id, job.started_at, job.finished_at
    sent = select(Delivery.id, Result.created_at, Delivery.sent_at).join_from(Delivery, Result)
    for number, created_at, sent_at in session.execute(sent.where(Delivery.sent_at >= since)):
        assert sent_at is not None
        yield "deliver", number, created_at, sent_at


def _gauges(node: Node, session: Session) -> Iterator[Metric]:
    settings, count = node.settings, select(func.count())
    in_state = {s: session.scalar(count.where(Series.state == s)) for s in _UNFINISHED}
    yield _labelled("series", "Series that are not done", "state", in_state)
    held_since = session.scalar(select(func.min(Series.received_at)).where(Series.state == "held"))
    held_s = (now() - held_since).total_seconds() if held_since else 0
    yield _gauge("oldest_held_seconds", "Since the oldest held series arrived", held_s)

    pending = Delivery.state == "pending"
    hooked = Event.kind.in_(settings.webhook.events if settings.webhook else ())
    queues = {
        "segment": Job.state.in_(("queued", "running")),
        "deliver": pending,
        "qa": QaReturn.state == "waiting",
        "webhook": (Event.announced == false()) & hooked,
    }
    depths = {name: session.scalar(count.where(waiting)) for name, waiting in queues.items()}
    yield _labelled("queue_depth", "Tasks waiting or running", "queue", depths)

    to = {
        name: count.where(pending, Delivery.destination == name) for name in settings.destinations
    }
    waiting = {name: session.scalar(query) for name, query in to.items()}
    yield _labelled("destination_pending", "Deliveries on their way", "destination", waiting)
    up = {name: not session.scalar(query.where(Delivery.error != "")) for name, query in to.items()}
    yield _labelled("destination_up", "0 while a delivery to it keeps failing", "destination", up)

    data_dir = node.store.data_dir
    yield _gauge("disk_free_bytes", "Of the data folder", shutil.disk_usage(data_dir).free)
    reserve = settings.housekeeping.reserve_gb * 1e9
    yield _gauge("disk_reserve_bytes", "Below this, images are refused", reserve)
    yield _gauge("receiver_up", "Whether it listens", presence.is_ready(data_dir, "receiver"))
    yield _gauge("settings_refused", "1 while the files hold a mistake", node.change_is_refused)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"aiace_{name}", meaning, value=value)


def _labelled(name: str, meaning: str, label: str, values: Mapping[str, int | None]) -> Metric:
    family = GaugeMetricFamily(f"aiace_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value or 0)
    return family
