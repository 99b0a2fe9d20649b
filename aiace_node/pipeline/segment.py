"""The segmentation job: a complete series and its rule in, a structure set out."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from pydicom.uid import generate_uid
from sqlalchemy import select
from sqlalchemy.orm import Session

from aiace_node.dicom.pixels import load_image
from aiace_node.dicom.rtstruct_write import write_structure_set
from aiace_node.errors import InputError
from aiace_node.models.store import StoredModel
from aiace_node.routing.drawing import draw
from aiace_node.routing.rules import Rule
from aiace_node.store import presence
from aiace_node.store.ct import load_ct
from aiace_node.store.events import record_event
from aiace_node.store.node import Node
from aiace_node.store.patience import patiently, will_pass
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


class _Drawn(NamedTuple):
    files: SavedFiles
    new_result: Callable[[], Result]
    """A row that a failed transaction has touched cannot be added again."""
    device: str


def warm_segmenter(model: StoredModel) -> "Segmenter":
    """Loaded once, and again only if the model of that name has been replaced."""
    with _loading:
        from aiace_node.models.segmenter import Segmenter  # Deliveries need not wait for torch.

        if model.name not in _loaded or _loaded[model.name][0] != model:
            _loaded[model.name] = model, Segmenter(model)
        return _loaded[model.name][1]


def segment(node: Node, job_id: int) -> None:
    """Safe to run again after a crash at any point, and on two workers at once (one of them was
    given up for dead): a job gets at most one result, from the first to finish."""
    if (begun := _begin(node, job_id)) is None:
        return
    job, replaced = begun
    started_s = time.perf_counter()
    try:
        drawn = _draw(node, job, replaced)
    except Exception as error:
        if will_pass(error):
            raise
        # Without its share a worker would fail every job in the queue; it is about to restart.
        while not node.store.is_mounted():
            time.sleep(1)
        if not isinstance(error, InputError):
            log.exception("job %d failed", job_id)
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        patiently(partial(_give_up, node, job, cause))
        return
    is_kept = patiently(partial(_finish, node, job, drawn))
    if not is_kept:
        drawn.files.delete(node.store)
    outcome = "done" if is_kept else "no longer wanted"
    log.info("job %d: %s after %.2f s", job_id, outcome, time.perf_counter() - started_s)


def _begin(node: Node, job_id: int) -> tuple[Job, list[Result]] | None:
    """The job and the results that it replaces, if it is still to be done."""
    with node.store.write() as session:
        job = session.get(Job, job_id)
        if job is None or job.state not in ("queued", "running"):
            return None
        with changing(session, job.series_uid):
            if job.attempts >= MAX_ATTEMPTS:
                _fail(session, job, f"The worker stopped {job.attempts} times on this series.")
            else:
                job.state, job.started_at, job.attempts = "running", now(), job.attempts + 1
        # Earlier results were withdrawn when this job was made, so no more can leave.
        replaced = [r for r in results_of(session, job.series_uid) if r.state == "superseded"]
    return (job, replaced) if job.state == "running" else None


def _draw(node: Node, job: Job, replaced: list[Result]) -> _Drawn:
    rule = Rule.model_validate(job.rule)
    lineup = rule.lineup(node.models)
    # Images that come from here on cancel the job, and what was drawn is then thrown away.
    ct, _ = patiently(partial(load_ct, node.store, job.series_uid))
    segmenters = [warm_segmenter(model) for model in lineup.models]
    device = segmenters[0].device_name
    with _turn_on(node, device):
        drawing = draw(load_image(ct), segmenters, rule.structures)

    uid = generate_uid(prefix=None)
    label, description = "AIACE", ""
    if replaced:
        label = f"AIACE REPLACE {len(replaced)}"
        description = f'Replaces "{replaced[-1].label}". Review before use.'
    if drawing.holds:
        # The file is written once, and whoever opens it after a release should know.
        description = " ".join([description, "Was held as implausible.", *drawing.holds]).strip()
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
    files = patiently(
        lambda: save_files(
            node.store, node.settings, uid, label, rule.send_to, lambda holes: write(holes=holes)
        )
    )
    state, hold_reason = "current", ""
    if drawing.holds:
        state, hold_reason = "held", " ".join(drawing.holds)
    elif rule.keep_back:
        state = "kept"
        hold_reason = f"Rule {rule.name} keeps its results back until they are released."
    new_result = partial(
        Result,
        kind="automatic",
        job_id=job.id,
        predecessor_id=replaced[-1].id if replaced else None,
        rule_name=rule.name,
        model_name=lineup.name,
        model_version=lineup.version,
        warnings=drawing.warnings,
        state=state,
        hold_reason=hold_reason,
    )
    return _Drawn(files, new_result, device)


def _turn_on(node: Node, device_name: str) -> AbstractContextManager[None]:
    """Workers that were started on the same GPU take turns, so that each has all its memory."""
    if device_name.startswith("CPU"):
        return nullcontext()
    gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].replace("/", "-")
    return presence.exclusive(node.store.data_dir, f"gpu-{socket.gethostname()}-{gpu}")


def _finish(node: Node, begun: Job, drawn: _Drawn) -> bool:
    """Whether what was drawn is the job's result."""
    with node.store.write() as session:
        job = session.get(Job, begun.id)
        if job and job.state == "running":
            with changing(session, job.series_uid) as series:
                result = drawn.new_result()
                job.state, job.finished_at = "done", now()
                job.model_version, job.device = result.model_version, drawn.device
                add_result(session, series, drawn.files, result)
                if result.state != "current":
                    record_event(session, result.state, series.uid, result.hold_reason)
        kept_uid = session.scalar(select(Result.sop_instance_uid).where(Result.job_id == begun.id))
    return kept_uid == drawn.files.sop_instance_uid


def _give_up(node: Node, begun: Job, cause: str) -> None:
    """Unless another worker has begun since, which may yet succeed."""
    with node.store.write() as session:
        job = session.get(Job, begun.id)
        if job and job.state == "running" and job.attempts == begun.attempts:
            with changing(session, job.series_uid):
                _fail(session, job, cause)


def _fail(session: Session, job: Job, cause: str) -> None:
    job.state, job.error, job.finished_at = "failed", cause, now()
    record_event(session, "failed", job.series_uid, f"Segmentation failed. {cause}")
