"""Pairs in the store: the one place that knows their format."""

import uuid
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from aiace_node.errors import InputError
from aiace_node.geometry.image import Grid
from aiace_node.qa.adjustment import NotMeasurable
from aiace_node.qa.compare import Compared
from aiace_node.qa.drift import edit_size_mm
from aiace_node.qa.records import UNKNOWN, Case, Measures, Outcome
from aiace_node.qa.sets import Scan
from aiace_node.qa.shapes import light_mesh, pack_mm, sample_of, unpack_mm
from aiace_node.store import spool
from aiace_node.store.database import Store
from aiace_node.store.qa import FORMAT, QaCase, QaSample, QaStructure
from aiace_node.store.tables import now


class Kept(NamedTuple):
    outcome: Outcome
    sample: bytes | None


def keep_file(store: Store, data: bytes) -> str:
    """QA has its own copies, so that nothing which clears out images and results can touch them."""
    path = f"qa/{now():%Y-%m}/{uuid.uuid4().hex}.dcm"
    spool.make_folder(store.path(path).parent)
    spool.write_new(store.path(path), data)
    return path


def to_keep(compared: Compared, grid: Grid) -> Kept:
    outcome, adjustment, contours = compared
    if adjustment is None or contours is None:
        return Kept(outcome, None)
    if adjustment.surface and not adjustment.unchanged:
        return Kept(outcome, sample_of(adjustment.surface, adjustment.signed.mm).to_bytes())
    try:
        return Kept(outcome, sample_of(light_mesh(contours, grid)).to_bytes())
    except NotMeasurable as error:
        bare = replace(outcome, measures=None, quantiles_mm=None)
        return Kept(replace(bare, status="not_measurable", note=str(error)), None)


def set_scan(case: QaCase, scan: Scan) -> None:
    for name, value in vars(scan).items():
        if name != "grid":
            setattr(case, name, value)
    case.grid = vars(scan.grid) | {"z_mm": scan.grid.z_mm.tolist()}


def kept_scan(case: QaCase) -> Scan:
    _check_format(case.format)
    kept = case.grid
    (x, y), (dx, dy) = kept["origin_mm"], kept["spacing_mm"]
    grid = Grid((x, y), (dx, dy), kept["rows"], kept["columns"], np.array(kept["z_mm"]))
    identity = case.series_uid, case.frame_of_reference_uid, case.patient_id, case.patient_name
    return Scan(*identity, case.protocol, case.scanner, grid)


def set_structures(session: Session, case: QaCase, structures: Iterable[Kept]) -> None:
    """In place of the case's earlier ones, whose samples and maps go with them."""
    case.format = FORMAT
    session.execute(delete(QaStructure).where(QaStructure.case_id == case.id))
    for outcome, sample in structures:
        fields = asdict(outcome)
        quantiles_mm = fields.pop("quantiles_mm")
        row = QaStructure(
            case_id=case.id,
            organ_key=outcome.organ.casefold(),
            volume_cc=outcome.measures.adjusted_cc if outcome.measures else None,
            edit_size_mm=edit_size_mm(outcome),
            outcome=fields,
            quantiles=None if quantiles_mm is None else pack_mm(quantiles_mm),
        )
        session.add(row)
        if sample:
            session.flush()
            session.add(QaSample(structure_id=row.id, points=sample))


def find_case(session: Session, series_uid: str) -> QaCase | None:
    return session.scalar(select(QaCase).where(QaCase.series_uid == series_uid))


def pair_files(store: Store, series_uid: str) -> tuple[Path, Path] | None:
    """The automatic and the adjusted structure set of a series' case."""
    with store.read() as session:
        case = find_case(session, series_uid)
    return (store.path(case.automatic_path), store.path(case.adjusted_path)) if case else None


def load_cases(store: Store) -> list[Case]:
    outcomes: dict[int, list[Outcome]] = defaultdict(list)
    with store.read() as session:
        cases = list(session.scalars(select(QaCase).order_by(QaCase.id)))
        _check_format(max((case.format for case in cases), default=FORMAT))
        columns = QaStructure.case_id, QaStructure.outcome, QaStructure.quantiles
        for number, fields, quantiles in session.execute(select(*columns).order_by(QaStructure.id)):
            outcomes[number].append(_outcome(fields, quantiles))
    return [
        Case(
            number=case.id,
            reviewed_at=case.reviewed_at,
            series_uid=case.series_uid,
            patient_id=case.patient_id,
            patient_name=case.patient_name,
            model_version=case.model_version,
            protocol=case.protocol or UNKNOWN,
            scanner=case.scanner or UNKNOWN,
            observer=case.observer or UNKNOWN,
            approval=case.approval or UNKNOWN,
            seconds=case.review["seconds"],
            outcomes=outcomes[case.id],
        )
        for case in cases
    ]


def _outcome(fields: dict[str, Any], quantiles: bytes | None) -> Outcome:
    measures = fields.pop("measures")
    return Outcome(
        **fields,
        measures=Measures(**measures) if measures else None,
        quantiles_mm=unpack_mm(quantiles) if quantiles else None,
    )


def _check_format(found: int) -> None:
    if found > FORMAT:
        raise InputError(f"QA pairs of format {found} were stored by a later release; upgrade")
