"""The CTs being edited: their geometry and their most recently used slices, kept in memory."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, lru_cache
from pathlib import Path

from sqlalchemy import bindparam, select

from aiace_node.dicom.pixels import load_slice
from aiace_node.dicom.series import CtSeries, SeriesError
from aiace_node.geometry.image import Grid, Hounsfield
from aiace_node.store.ct import load_ct
from aiace_node.store.database import Store
from aiace_node.store.series import EXPIRED, UnknownSeriesError
from aiace_node.store.tables import Series
from aiace_node.web.refusals import Refusal

SERIES_KEPT = 16
SLICES_KEPT = 128

_VERSION = select(Series.revision, Series.received_at, Series.expired_images).where(
    Series.uid == bindparam("uid")
)
_cached_slice = lru_cache(SLICES_KEPT)(load_slice)


@dataclass(frozen=True, eq=False)
class HeldCt:
    series: CtSeries
    revision: int
    data_dir: Path

    @property
    def grid(self) -> Grid:
        return self.series.grid

    @property
    def uid(self) -> str:
        return self.series.header.series_uid

    @cached_property
    def stored_paths(self) -> list[str]:
        """Of each slice, relative to the data folder."""
        return [str(path.relative_to(self.data_dir)) for path, _ in self.series.slices]

    def read_slice(self, index: int) -> Hounsfield:
        """Shared with later calls, so not to be written to."""
        return _cached_slice(self.series, index)


def held_ct(store: Store, series_uid: str) -> HeldCt:
    """The series as it is at this moment: the database is asked every time, so nothing is stale."""
    with store.engine.connect() as connection:
        version = connection.execute(_VERSION, {"uid": series_uid}).first()
    try:
        if version is None:
            raise UnknownSeriesError(series_uid)
        if version.expired_images:
            detail = f"The node no longer holds this CT. {EXPIRED} Send it to the node again."
            raise Refusal(404, detail, "series_uid")
        return _load(store, series_uid, version.revision, version.received_at)
    except UnknownSeriesError:
        detail = f"The node does not hold the CT series {series_uid}. Send it to the node first."
        raise Refusal(404, detail, "series_uid") from None
    except SeriesError as error:
        reasons = " ".join(problem.reason for problem in error.problems)
        raise Refusal(409, f"This series cannot be edited. {reasons}", "series_uid") from None


@lru_cache(SERIES_KEPT)
def _load(store: Store, series_uid: str, _revision: int, _received_at: datetime) -> HeldCt:
    """The time of arrival is in the key because an erased series starts its revisions afresh,
    and an expired one comes back in other files."""
    return HeldCt(*load_ct(store, series_uid), store.data_dir)
