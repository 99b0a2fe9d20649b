"""A QA case for the editor to show: the adjusted contours over the automatic ones."""

from dataclasses import replace

from fastapi import APIRouter, Response

from aiace_node.dicom.rtstruct_read import read_structure_set
from aiace_node.qa.archive import pair_files
from aiace_node.qa.names import match_names
from aiace_node.web.context import CurrentNode, CurrentUser
from aiace_node.web.drafts import show
from aiace_node.web.held_ct import held_ct
from aiace_node.web.layers import on_grid
from aiace_node.web.refusals import Refusal
from aiace_node.web.series import describe
from aiace_node.web.wire import json_response

router = APIRouter(tags=["QA"])


@router.get("/series/{series_uid}/comparison")
def compare(series_uid: str, node: CurrentNode, user: CurrentUser) -> Response:
    """The series' QA pair under the report's organ names, in the form of a read-only draft."""
    ct = held_ct(node.store, series_uid)
    if (pair := pair_files(node.store, series_uid)) is None:
        raise Refusal(404, "No adjusted structure set has come back for this series.")
    sets = [read_structure_set(path) for path in pair]
    # A case outlives its images, and other ones may have been sent under the same UID since.
    if not sets[0].referenced_image_uids <= set(ct.series.sop_instance_uids) or (
        sets[0].patient_id != ct.series.header.patient_id
    ):
        raise Refusal(409, "The node no longer holds the images that this case was drawn on.")
    automatic, adjusted = (on_grid(one, ct.grid) for one in sets)
    names = [one.name for one in automatic], [one.name for one in adjusted]
    structures = []
    for match in match_names(*names, node.settings.qa.aliases):
        before = None if match.automatic is None else automatic[match.automatic]
        after = [adjusted[index] for index in match.returned]
        if before and not after:
            after = [replace(before, contours={}, description="Deleted")]
        for one in after:
            named = one if match.ambiguous else replace(one, name=match.organ)
            structures.append(show(named, before) | {"added": before is None})
    node.edit_log.audit(user, "viewed", ct.uid, "Contours")
    return json_response(
        {
            "state": "compared",
            "reason": "Read-only: the adjusted contours, with the automatic one dashed.",
            "source": "as counted by QA",
            "series": describe(ct),
            "structures": structures,
        }
    )
