"""A draft's contours: the structures beneath it, the edits on top, and what the two add up to."""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic_core import from_json, to_json
from sqlalchemy.orm import Session

from aiace_node.dicom.rtstruct_read import StructureSet, read_structure_set, snap
from aiace_node.geometry.image import Grid
from aiace_node.geometry.structure import Contours, Polygon, Structure, same_contours
from aiace_node.routing.rules import Rule
from aiace_node.routing.template import Template
from aiace_node.store import drafts
from aiace_node.store.database import Store
from aiace_node.store.drafts import Draft, DraftStructure, HandedOver
from aiace_node.store.tables import Job, Result
from aiace_node.web.held_ct import HeldCt


@dataclass(frozen=True)
class Layered:
    row: DraftStructure
    beneath: Structure
    edits: dict[float, dict[str, Any]]
    """By z, as the browser saved them: contours, clicks and pinned."""

    @property
    def contours(self) -> Contours:
        if self.row.rejected:
            return {}
        edited = {z: _polygons(edit["contours"]) for z, edit in self.edits.items()}
        return {z: plane for z, plane in {**self.beneath.contours, **edited}.items() if plane}

    @property
    def is_edited(self) -> bool:
        return not same_contours(self.contours, self.beneath.contours)

    @property
    def outcome(self) -> Structure:
        if not self.is_edited:
            return self.beneath
        # The model's remark was about the contour that it drew, but External's is about the scan.
        remark = self.beneath.description if self.beneath.roi_type == "EXTERNAL" else ""
        return replace(
            self.beneath, contours=self.contours, algorithm="SEMIAUTOMATIC", description=remark
        )


def layers_of(
    session: Session, draft: Draft, beneath: Sequence[Structure], ct: HeldCt
) -> list[Layered]:
    by_name = {structure.name: structure for structure in beneath}
    z_of = dict(zip(ct.stored_paths, ct.grid.z_mm.tolist(), strict=True))
    layers = {}
    for name, row in drafts.structures_of(session, draft).items():
        red, green, blue = bytes.fromhex(row.color)
        new = Structure(name, {}, (red, green, blue), roi_type="", algorithm="")
        layers[name] = Layered(row, by_name.get(name, new), {})
    for piece in drafts.slices_of(session, draft):
        if piece.image_path in z_of:
            layers[piece.name].edits[z_of[piece.image_path]] = piece.content
    return list(layers.values())


def structures_beneath(store: Store, session: Session, draft: Draft, grid: Grid) -> list[Structure]:
    if draft.observer:
        return _unpack(session.get_one(HandedOver, draft.id).structures)
    result = session.get(Result, draft.result_id) if draft.result_id else None
    return structures_in(store, result, grid)


def template_beneath(session: Session, draft: Draft) -> Template:
    """That of the job which the draft's contours go back to, if they go back to one."""
    result = session.get(Result, draft.result_id) if draft.result_id else None
    while result and result.job_id is None and result.predecessor_id:
        result = session.get(Result, result.predecessor_id)
    job = session.get(Job, result.job_id) if result and result.job_id else None
    return Rule.model_validate(job.rule).structures if job else {}


def structures_in(store: Store, result: Result | None, grid: Grid) -> list[Structure]:
    return on_grid(read_structure_set(store.path(result.path)), grid) if result else []


def on_grid(structure_set: StructureSet, grid: Grid) -> list[Structure]:
    return [snap(structure, grid)[0] for structure in structure_set.structures]


def pack(structures: Sequence[Structure]) -> str:
    """A hand-over's structures as text. Unlike DICOM's decimal strings, it keeps every bit."""
    packed = []
    for one in structures:
        planes = [
            (z, [b64encode(polygon.astype("<f8").tobytes()) for polygon in plane])
            for z, plane in one.contours.items()
        ]
        packed.append((one.name, one.color, one.description, planes))
    return to_json(packed).decode()


def _unpack(text: str) -> list[Structure]:
    structures = []
    for name, color, remark, planes in from_json(text):
        contours = {
            z: [np.frombuffer(b64decode(points), "<f8").reshape(-1, 2).copy() for points in plane]
            for z, plane in planes
        }
        structures.append(
            Structure(name, contours, tuple(color), roi_type="", description=remark, algorithm="")
        )
    return structures


def _polygons(plane: Sequence[Sequence[Sequence[float]]]) -> list[Polygon]:
    return [np.ascontiguousarray(np.array(points)[:, :2]) for points in plane]
