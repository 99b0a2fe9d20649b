"""A stored series as a CT volume. No pixels are read here."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from aiace_node.dicom.header import ImageHeader
from aiace_node.dicom.series import CtSeries, Slice, build_series
from aiace_node.store.database import Store
from aiace_node.store.series import UnknownSeriesError, get_series
from aiace_node.store.tables import ReceivedObject


def slices_of(store: Store, session: Session, series_uid: str) -> list[Slice]:
    """In order of arrival. Images that conflict with an earlier one are among them."""
    rows = session.execute(
        select(ReceivedObject.path, ReceivedObject.header)
        .where(ReceivedObject.series_uid == series_uid, ReceivedObject.header.is_not(None))
        .order_by(ReceivedObject.id)
    )
    return [Slice(store.path(path), ImageHeader.from_json(text)) for path, text in rows if text]


def revision_of(store: Store, series_uid: str) -> int:
    """One indexed read: whatever was built from a series is good while this stays the same."""
    with store.read() as session:
        return get_series(session, series_uid).revision


def load_ct(store: Store, series_uid: str) -> tuple[CtSeries, int]:
    """The volume and its revision.

    Raises `UnknownSeriesError`, or `SeriesError` if the images make no volume (mixed patients,
    conflicting UIDs, tilt...).
    """
    while True:
        revision = revision_of(store, series_uid)
        with store.read() as session:
            slices = slices_of(store, session, series_uid)
        # Reading takes no lock, so images may have arrived in between.
        if revision == revision_of(store, series_uid):
            break
    if not slices:
        raise UnknownSeriesError(series_uid)
    return build_series(slices), revision
