"""Whether a structure set was drawn on a given CT."""

from typing import Protocol

from aiace_node.dicom.rtstruct_read import StructureSet


class Identity(Protocol):
    @property
    def series_uid(self) -> str: ...
    @property
    def frame_of_reference_uid(self) -> str: ...
    @property
    def patient_id(self) -> str: ...
    @property
    def patient_name(self) -> str: ...


def mismatch(structure_set: StructureSet, scan: Identity) -> str:
    """Why the set is not of this CT, in words that name no patient; empty if it is."""
    series = structure_set.referenced_series_uids
    if series and scan.series_uid not in series:
        return "It is drawn on another CT series."
    if structure_set.frame_of_reference_uids != (scan.frame_of_reference_uid,):
        return "Its frame of reference is not that of the CT."
    # Planning systems rewrite names, so those decide only where there is no ID.
    theirs, ours = (
        (one.patient_id or one.patient_name.rstrip("^= ")).casefold()
        for one in (structure_set, scan)
    )
    return "" if theirs == ours else "Its patient ID is not that of the CT."
