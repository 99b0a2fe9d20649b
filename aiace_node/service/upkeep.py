"""What goes on beside a process's own work: following the settings, and housekeeping."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from aiace_node.housekeeping.reminders import remind, warn_of_low_disk
from aiace_node.housekeeping.retention import tidy
from aiace_node.store import pause
from aiace_node.store.events import record_event
from aiace_node.store.live import LOOK_SECONDS, LiveSettings, Notice
from aiace_node.store.node import Node
from aiace_node.store.results import schedule_delivery
from aiace_node.store.series import changing
from aiace_node.store.tables import Delivery, Result, now

log = logging.getLogger(__name__)

DISK_SECONDS = 60
TIDY_SECONDS = 3600


def follow(live: LiveSettings, node: Node, reload: threading.Event, *, leads: bool) -> None:
    """Keep `node` up with the files, until a restore asks the process to stop.

    Every process does; the one that `leads` also does what must be done only once.
    """
    while not pause.is_asked(node.store.data_dir):
        at_once = reload.wait(LOOK_SECONDS)
        if at_once:
            reload.clear()
        if (notice := live.look(at_once)) is None:
            continue
        if leads and not at_once:
            # Workers must know a new destination before any job or delivery is made for it.
            time.sleep(1.2 * LOOK_SECONDS)
        before = node.settings.destinations
        node.checked_models, node.settings, node.rules = live.models, live.settings, live.rules
        node.change_is_refused = live.is_refused
        for follower in node.followers:
            follower()
        log.log(logging.ERROR if live.is_refused else logging.INFO, "%s", notice.message)
        if leads:
            changed = [n for n, d in node.settings.destinations.items() if before.get(n) != d]
            try:
                _act_on(node, notice, changed)
            except SQLAlchemyError:
                log.exception("cannot record the change of settings")
    log.info("stopping for a restore")
    os.kill(os.getpid(), signal.SIGTERM)


def _act_on(node: Node, notice: Notice, changed_destinations: list[str]) -> None:
    """Whoever mends a destination's address should not have to wait for the next try."""
    is_failing = Delivery.state == "pending", Delivery.failing_since.is_not(None)
    waiting = (
        select(Delivery.id, Result.series_uid)
        .join(Result)
        .where(*is_failing, Delivery.destination.in_(changed_destinations))
    )
    with node.store.write() as session:
        record_event(session, notice.kind, None, notice.message)
        for delivery_id, series_uid in session.execute(waiting.order_by(Result.series_uid)).all():
            with changing(session, series_uid):
                if (delivery := session.get_one(Delivery, delivery_id)).state == "pending":
                    schedule_delivery(session, delivery, LOOK_SECONDS)


def keep_house_forever(node: Node) -> NoReturn:
    tidy_at_s = 0.0
    while True:
        time.sleep(DISK_SECONDS)
        chores: list[Callable[..., object]] = [warn_of_low_disk]
        if time.monotonic() >= tidy_at_s:
            chores, tidy_at_s = [tidy, remind, *chores], time.monotonic() + TIDY_SECONDS
        for chore in chores:
            try:
                chore(node.store, node.settings.housekeeping, now())
            except Exception:  # Receiving matters more, so the process stays up.
                log.exception("housekeeping failed; it is tried again later")
