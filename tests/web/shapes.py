"""Small geometry and API helpers that share no code with the node."""

from contextlib import contextmanager

import numpy as np
import pytest

from aiace_node.client import ApiError


def box(left, top, right, bottom, z):
    return [[left, top, z], [right, top, z], [right, bottom, z], [left, bottom, z]]


def away_mm(polygons, xy_mm):
    """From a point to the nearest edge."""
    starts = np.concatenate([np.array(polygon)[:, :2] for polygon in polygons]) - xy_mm
    ends = np.concatenate([np.roll(np.array(p)[:, :2], -1, axis=0) for p in polygons]) - xy_mm
    edges = ends - starts
    along = (-(starts * edges).sum(axis=1) / ((edges**2).sum(axis=1) + 1e-12)).clip(0, 1)
    return np.hypot(*(starts + along[:, None] * edges).T).min()


def rois(structure_set):
    """By name: how it was made, and its polygons."""
    drawings = {item.ReferencedROINumber: item for item in structure_set.ROIContourSequence}
    return {
        roi.ROIName: (
            roi.ROIGenerationAlgorithm,
            [
                np.array(contour.ContourData, dtype=float).reshape(-1, 3).tolist()
                for contour in drawings[roi.ROINumber].get("ContourSequence", [])
            ],
        )
        for roi in structure_set.StructureSetROISequence
    }


def open_draft(api, series_uid):
    return api.call("POST", "/drafts", {"series_uid": series_uid})


def structure(draft, name):
    return next(one for one in draft["structures"] if one["name"] == name)


def standing(draft, name):
    """A structure's polygons by z, with its edits laid on."""
    one = structure(draft, name)
    return {piece["z"]: piece["contours"] for piece in one["slices"] + one["edits"]}


def change(api, draft, *changes, **more):
    body = {"revision": draft["revision"], "changes": changes, **more}
    draft.update(api.call("POST", f"/drafts/{draft['id']}/changes", body))


def redraw(name, z, *polygons):
    return {"name": name, "slices": [{"z": z, "contours": polygons}]}


def decide(api, draft, verdict, **more):
    body = {"revision": draft["revision"], **more}
    draft.update(api.call("POST", f"/drafts/{draft['id']}/{verdict}", body))


@contextmanager
def refused(status, field=None, saying=""):
    with pytest.raises(ApiError) as caught:
        yield
    assert caught.value.status == status, caught.value
    assert field in (None, caught.value.field), caught.value
    assert saying in str(caught.value)
