"""Drift, as events."""

from sqlalchemy import select

from aiace_node.qa.drift import control_chart, describe
from aiace_node.settings import Qa
from aiace_node.store.database import Store
from aiace_node.store.events import record_event
from aiace_node.store.qa import QaAlert, QaCase, QaStructure


def raise_alerts(store: Store, organ_key: str, settings: Qa) -> None:
    """Records an event for each alert on the organ's chart that has none yet."""
    with store.read() as session:
        rows = session.execute(
            select(QaStructure.id, QaStructure.edit_size_mm, QaCase.reviewed_at)
            .join(QaCase)
            .where(QaStructure.organ_key == organ_key, QaStructure.edit_size_mm.is_not(None))
            .order_by(QaCase.reviewed_at, QaCase.id)
        ).all()
    for alert in control_chart([row.edit_size_mm for row in rows], settings.min_cases).alerts:
        first_at, last_at = rows[alert.since].reviewed_at, rows[alert.at].reviewed_at
        with store.write() as session:
            # A later export can move an alert by a case or two; it is still the same one.
            overlapping = select(QaAlert.id).where(
                QaAlert.organ_key == organ_key,
                QaAlert.direction == alert.direction,
                QaAlert.first_at <= last_at,
                QaAlert.last_at >= first_at,
            )
            structure = session.get(QaStructure, rows[alert.at].id)
            if structure and session.scalar(overlapping) is None:
                span = {"first_at": first_at, "last_at": last_at}
                session.add(QaAlert(organ_key=organ_key, direction=alert.direction, **span))
                message = (
                    f"From {first_at.astimezone():%Y-%m-%d}, {structure.outcome['organ']} was "
                    f"{describe(alert)}. See the QA report."
                )
                record_event(session, "drift", None, message)
