"""What is known of each reviewed case."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Status = Literal["unchanged", "edited", "deleted", "added", "not_measurable"]

UNKNOWN = "unknown"
QUANTILES = (np.arange(200) + 0.5) / 2
"""The percentiles of the adjustment that are kept; each stands for the same share of surface."""


@dataclass(frozen=True)
class Review:
    """What is known of a review beyond the structure set itself."""

    observer: str = ""
    in_editor: bool = False
    clicks: Mapping[str, int] = field(default_factory=dict)
    """By structure name."""
    seconds: float | None = None
    rejections: Mapping[str, str] = field(default_factory=dict)
    """The reason, by structure name."""
    set_rejection: str = ""
    """The reason, if the whole set was rejected."""
    derived: Sequence[str] = ()
    """Names of structures that the rule made from others in the set, whose edits they repeat."""


@dataclass(frozen=True)
class Measures:
    """Of one structure, adjusted against automatic. docs/qa.md defines each."""

    dice: float
    hd95_mm: float
    mean_surface_distance_mm: float
    surface_dice: float
    added_path_length_mm: float
    automatic_cc: float
    adjusted_cc: float
    largest_mm: float = 0
    """The largest distance in either direction, so that deleted parts count too."""
    largest_at_z_mm: float = 0
    cranial_extension_mm: float = 0
    caudal_extension_mm: float = 0
    p10_mm: float = 0
    median_mm: float = 0
    p90_mm: float = 0


@dataclass(frozen=True, eq=False)
class Outcome:
    """What became of one structure."""

    organ: str
    status: Status
    returned_as: str = ""
    missed: bool = False
    """The model listed it and drew nothing."""
    note: str = ""
    rejection: str = ""
    clicks: int = 0
    measures: Measures | None = None
    quantiles_mm: NDArray[np.float32] | None = None
    """The adjustment at `QUANTILES`; all zero when unchanged, since resampling is no edit."""


@dataclass(frozen=True, eq=False)
class Case:
    number: int
    reviewed_at: datetime
    series_uid: str
    patient_id: str
    patient_name: str
    model_version: str
    protocol: str
    scanner: str
    observer: str
    approval: str
    seconds: float | None
    outcomes: list[Outcome]

    @property
    def may_be_unreviewed(self) -> bool:
        """An export made on import looks just like one that was accepted as it is."""
        untouched = all(one.status in ("unchanged", "not_measurable") for one in self.outcomes)
        return untouched and self.observer == UNKNOWN and self.approval != "APPROVED"
