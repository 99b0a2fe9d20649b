"""Each organ's reference shapes, and each case's map on one of them, made once and kept."""

from collections.abc import Iterator, Sequence

import numpy as np
from sqlalchemy import delete, select
from sqlalchemy.orm import Session
from threadpoolctl import ThreadpoolController

from aiace_node.dicom.rtstruct_read import read_structure_set
from aiace_node.errors import InputError
from aiace_node.geometry.surface import Mesh
from aiace_node.qa.archive import kept_scan
from aiace_node.qa.population import Reference
from aiace_node.qa.registration import register
from aiace_node.qa.sets import drawing_of
from aiace_node.qa.shapes import Sample, light_mesh, pack_mm, unpack_mm
from aiace_node.store.database import Store
from aiace_node.store.qa import QaCase, QaMap, QaReference, QaSample, QaStructure

_BATCH = 50
_THREADS = ThreadpoolController()


def update_maps(store: Store, organ_key: str) -> None:
    """Registers the organ's cases that have no map yet, first choosing a reference if need be."""
    with store.read() as session:
        by_volume = _cases_by_volume(session, organ_key)
        references = _references(session, organ_key)
    if not by_volume:
        return
    if not any(r.chosen_by or _is_typical(r.case_id, by_volume) for r in references):
        _set_references(store, organ_key, [by_volume[len(by_volume) // 2]], chosen_by="")
    # The matrices are small: more threads only spin, and take a core from everything else.
    with _THREADS.limit(limits=1, user_api="blas"):
        while _register_some(store, organ_key):
            pass


def choose_references(store: Store, organ: str, numbers: Sequence[int], chosen_by: str) -> None:
    """These cases become the organ's references; with none, the median case does again."""
    with store.read() as session:
        measured = _cases_by_volume(session, organ.casefold())
    if not measured:
        raise InputError(f"no case has a measured structure named {organ}")
    if unusable := set(numbers) - set(measured):
        raise InputError(f"case {min(unusable)} has no measured {organ}; see `aiace-node qa cases`")
    _set_references(store, organ.casefold(), list(dict.fromkeys(numbers)), chosen_by)
    update_maps(store, organ.casefold())


def load_references(store: Store, organ: str) -> Iterator[Reference]:
    with store.read() as session:
        for row in _references(session, organ.casefold()):
            maps = session.execute(
                select(QaStructure.case_id, QaMap.adjustment)
                .join(QaMap)
                .where(QaMap.reference_id == row.id)
            ).all()
            yield Reference(
                case_number=row.case_id,
                chosen_by=row.chosen_by,
                mesh=_mesh(row),
                maps_mm={number: unpack_mm(values) for number, values in maps if values},
                flagged=sorted(number for number, values in maps if not values),
            )


def _is_typical(number: int, by_volume: list[int]) -> bool:
    """Whether its volume is in the middle third.

    The median moves with each new case; following it would mean registering every case again.
    """
    third = len(by_volume) // 3
    return number in by_volume[third : len(by_volume) - third]


def _cases_by_volume(session: Session, organ_key: str) -> list[int]:
    query = select(QaStructure.case_id).where(
        QaStructure.organ_key == organ_key, QaStructure.volume_cc.is_not(None)
    )
    return list(session.scalars(query.order_by(QaStructure.volume_cc, QaStructure.case_id)))


def _references(session: Session, organ_key: str) -> list[QaReference]:
    query = select(QaReference).where(QaReference.organ_key == organ_key)
    return list(session.scalars(query.order_by(QaReference.id)))


def _set_references(store: Store, organ_key: str, numbers: list[int], chosen_by: str) -> None:
    rows = [_reference_from(store, organ_key, number, chosen_by) for number in numbers]
    with store.write() as session:
        session.execute(delete(QaReference).where(QaReference.organ_key == organ_key))
        session.add_all(rows)


def _reference_from(store: Store, organ_key: str, number: int, chosen_by: str) -> QaReference:
    with store.read() as session:
        case, outcome = session.execute(
            select(QaCase, QaStructure.outcome)
            .join(QaStructure)
            .where(QaCase.id == number, QaStructure.organ_key == organ_key)
        ).one()
    grid = kept_scan(case).grid
    drawing = drawing_of(read_structure_set(store.path(case.adjusted_path)), grid)
    contours = next(s.contours for s in drawing.structures if s.name == outcome["returned_as"])
    mesh = light_mesh(contours, grid)
    return QaReference(
        organ_key=organ_key,
        case_id=number,
        chosen_by=chosen_by,
        vertices=mesh.vertices_mm.astype("<f4").tobytes(),
        faces=mesh.faces.astype("<u4").tobytes(),
    )


def _mesh(row: QaReference) -> Mesh:
    return Mesh(
        np.frombuffer(row.vertices, "<f4").reshape(-1, 3).astype(np.float64),
        np.frombuffer(row.faces, "<u4").reshape(-1, 3).astype(np.intp),
    )


def _register_some(store: Store, organ_key: str) -> bool:
    unmapped = (
        select(QaStructure.id)
        .outerjoin(QaMap)
        .where(QaStructure.organ_key == organ_key, QaStructure.volume_cc.is_not(None))
        .where(QaMap.structure_id.is_(None))
    )
    with store.read() as session:
        meshes = {row.id: _mesh(row) for row in _references(session, organ_key)}
        waiting = select(QaSample).where(QaSample.structure_id.in_(unmapped)).limit(_BATCH)
        samples = list(session.scalars(waiting))
    if not (samples and meshes):
        return False
    maps = []
    for row in samples:
        sample = Sample.from_bytes(row.points)
        fits = {reference_id: register(mesh, sample) for reference_id, mesh in meshes.items()}
        best = min(fits, key=lambda key: (fits[key].is_bad, fits[key].cost))
        values = None if fits[best].is_bad else pack_mm(fits[best].adjustment_mm)
        maps.append(QaMap(structure_id=row.structure_id, reference_id=best, adjustment=values))
    with store.write() as session:
        # Another process may have changed the references or the cases meanwhile.
        if [row.id for row in _references(session, organ_key)] == list(meshes):
            wanted = set(session.scalars(unmapped))
            session.add_all(row for row in maps if row.structure_id in wanted)
    return True
