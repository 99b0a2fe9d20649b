"""The segmentation job: a complete series and its rule in, a structure set out."""

import logging
import threading
import time
from functools import partial
from typing import TYPE_CHECKING

from pydicom.uid import generate_uid
from sqlalchemy.orm import Session

from aiace_node.dicom.pixels import load_image
from aiace_node.dicom.rtstruct_write import write_structure_set
from aiace_node.errors import InputError
from aiace_node.models.store import StoredModel
from aiace_node.routing.drawing import draw
from aiace_node.routing.rules import Rule
from aiace_node.store.ct import load_ct
from aiace_node.store.events import record_event
from aiace_node.store.node import Node
from aiace_node.store.results import SavedFiles, add_result, save_files
from aiace_node.store.series import changing, results_of
from aiace_node.store.tables import Job, Result, now

if TYPE_CHECKING:
    from aiace_node.models.segmenter import Segmenter

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 4
"""A series that takes the worker down must not do so for ever."""

_loading = threading.Lock()
_loaded: dict[str, tuple[StoredModel, "Segmenter"]] = {}


def warm_segmenter(model: StoredModel) -> "Segmenter":
    """Loaded once, and again only if the model of that name has been replaced."""
    with _loading:
        from aiace_node.models.segmenter import Segmenter  # Deliveries need not wait for torch.

        if model.name not in _loaded or _loaded[model.name][0] != model:
            _loaded[model.name] = model, Segmenter(model)
        return _loaded[model.name][1]


def segment(node: Node, job_id: int) -> None:
    """Safe to run again after a crash at any point: a job gets at most one result."""
    with node.store.read() as session:
        if (known := session.get(Job, job_id)) is None:
            return
    with node.store.write() as session, changing(session, known.series_uid):
        job = session.get_one(Job, job_id)
        if job.state not in ("queued", "running"):
            return
        if job.attempts >= MAX_ATTEMPTS:
            _fail(session, job, f"The worker stopped {job.attempts} times on this series.")
            return
        job.state, job.started_at, job.attempts = "running", now(), job.attempts + 1
        # Earlier results were withdrawn when this job was made, so no more can leave.
        replaced = [r for r in results_of(session, job.series_uid) if r.state == "superseded"]

    started_s = time.perf_counter()
    try:
        files, result, device = _draw(node, job, replaced)
    except Exception as error:
        if not isinstance(error, InputError):
            log.exception("job %d failed", job_id)
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        with node.store.write() as session, changing(session, job.series_uid):
            if (job := session.get_one(Job, job_id)).state == "running":
                _fail(session, job, cause)
        return

    with node.store.write() as session, changing(session, job.series_uid) as series:
        job = session.get_one(Job, job_id)
        if job.state == "running":
            job.state, job.finished_at = "done", now()
            job.model_version, job.device = result.model_version, device
            add_result(session, series, files, result)
            if result.state != "current":
                record_event(session, result.state, series.uid, result.hold_reason)
    if job.state != "done":
        for path in {files.path, *files.paths_by_destination.values()}:
            node.store.path(path).unlink()
    log.info("job %d: %s after %.2f s", job_id, job.state, time.perf_counter() - started_s)


def _draw(node: Node, job: Job, replaced: list[Result]) -> tuple[SavedFiles, Result, str]:
    rule = Rule.model_validate(job.rule)
    lineup = rule.lineup(node.models)
    # Images that come from here on cancel the job, and what was drawn is then thrown away.
    ct, _ = load_ct(node.store, job.series_uid)
    segmenters = [warm_segmenter(model) for model in lineup.models]
    drawing = draw(load_image(ct), segmenters, rule.structures)

    uid = generate_uid(prefix=None)
    label, description = "AIACE", ""
    if replaced:
        label = f"AIACE REPLACE {len(replaced)}"
        description = f'Replaces "{replaced[-1].label}". Review before use.'
    write = partial(
        write_structure_set,
        ct,
        drawing.structures,
        model_name=lineup.name,
        model_version=lineup.version,
        label=label,
        description=description,
        sop_instance_uid=uid,
        predecessor_uid=replaced[-1].sop_instance_uid if replaced else None,
        created=now(),
    )
    files = save_files(
        node.store, node.settings, uid, label, rule.send_to, lambda holes: write(holes=holes)
    )
    result = Result(
        kind="automatic",
        job_id=job.id,
        predecessor_id=replaced[-1].id if replaced else None,
        rule_name=rule.name,
        model_name=lineup.name,
        model_version=lineup.version,
        warnings=drawing.warnings,
    )
    if drawing.holds:
        result.state, result.hold_reason = "held", " ".join(drawing.holds)
    elif rule.keep_back:
        result.state = "kept"
        result.hold_reason = f"Rule {rule.name} keeps its results back until they are released."
    return files, result, segmenters[0].device_name


def _fail(session: Session, job: Job, cause: str) -> None:
    job.state, job.error, job.finished_at = "failed", cause, now()
    record_event(session, "failed", job.series_uid, f"Segmentation failed. {cause}")
