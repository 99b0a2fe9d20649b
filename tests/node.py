"""A real node for tests, with a scanner and a planning system to talk to it.

with PlanningSystem() as tps, RunningNode(tmp_path, tps) as node:
    node.send(images := make_series())
    structure_set = tps.wait_for_structure_set(images[0].SeriesInstanceUID)
"""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import cached_property
from io import BytesIO

import httpx
import pydicom
from pydicom.uid import CTImageStorage, RTStructureSetStorage
from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, evt

from aiace_node.intake import link
from aiace_node.models.manifest import Label, SegmentationManifest
from aiace_node.models.store import write_model
from aiace_node.settings import load_settings
from aiace_node.store import presence
from aiace_node.store.database import open_store
from aiace_node.store.tables import Series
from aiace_node.store.tokens import create_token
from aiace_node.store.worklist import history
from tests.programs import free_port

BONE_RULE = 'model = "bone"\nsend_to = ["tps"]\n[match]\nProtocolName = ["*head*neck*"]\n'


def wait_until(condition, timeout_s=120, explain=lambda: ""):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout_s} s in vain. {explain()}"
        time.sleep(0.01)
    return value


def write_bone_model(folder):
    """A real network whose weights are set to draw "Bone" wherever the CT is above 460 HU."""
    import safetensors.torch

    from aiace_node.models.unet import build_network

    manifest = SegmentationManifest(
        version="1.2.3",
        widths=(1, 1),
        windows_hu=((20, 900),),
        spacing_mm=(2, 2, 3),
        labels=(Label(name="Bone", volume_cc=(0.1, 5000)),),
    )
    weights = {k: v.contiguous().zero_() for k, v in build_network(manifest).state_dict().items()}
    weights["stem.0.weight"][..., 1, 1, 1] = weights["merge.0.0.weight"][..., 1, 1, 1] = 1
    weights["head.weight"] += 10
    weights["head.bias"] -= 5
    write_model(folder, manifest, safetensors.torch.save(weights), "For tests.\n")


def write_settings(
    folder, tps_port=None, *, rules=None, quiet_seconds=0.2, tps="", extra="", database_url=None
):
    """Source `scanner` (CT1) and destination `tps` (TPS), on loopback. Returns the file.

    `rules` are TOML by name; by default, head-and-neck series go to the model "bone". `tps` is
    more TOML for that destination's table, and `extra` is more tables.
    """
    (folder / "routing_rules").mkdir(parents=True, exist_ok=True)
    for name, text in ({"bone": BONE_RULE} if rules is None else rules).items():
        (folder / "routing_rules" / f"{name}.toml").write_text(text)
    write_bone_model(folder / "models" / "bone")
    path = folder / "aiace-node.toml"
    path.write_text(f"""
        models_dir = "models"
        {f'database_url = "{database_url}"' if database_url else ""}
        [dicom]
        port = {free_port()}
        quiet_seconds = {quiet_seconds}
        [http]
        port = {free_port()}
        [sources.scanner]
        ae_title = "CT1"
        host = "127.0.0.1"
        [destinations.tps]
        ae_title = "TPS"
        host = "127.0.0.1"
        port = {tps_port or free_port()}
        {tps}
        {extra}
    """)
    return path


@contextmanager
def associate(port, datasets, calling="CT1", called="AIACE"):
    """An association that can carry `datasets`; released at the end, unless it has been aborted."""
    ae = AE(calling)
    for context in {(d.SOPClassUID, d.file_meta.TransferSyntaxUID) for d in datasets}:
        ae.add_requested_context(*context)

    def on_open(event):
        link.tune(event.assoc, 60)
        link.keep_responses(event.assoc)

    handlers = [(evt.EVT_CONN_OPEN, on_open)]
    association = ae.associate("127.0.0.1", port, ae_title=called, evt_handlers=handlers)
    assert association.is_established
    try:
        yield association
    finally:
        association.release()


def send(port, datasets, **titles):
    """Send in one association, and return the statuses."""
    with associate(port, datasets, **titles) as association:
        return [association.send_c_store(dataset).get("Status") for dataset in datasets]


def referenced_series(structure_set):
    study = structure_set.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence[0]
    return study.RTReferencedSeriesSequence[0]


class PlanningSystem:
    """Keeps what it is sent in `received`. Set `answer` to refuse, or to act before answering."""

    def __init__(self, syntaxes=ALL_TRANSFER_SYNTAXES):
        self.port = free_port()
        self.received = []
        self.answer = lambda dataset: 0
        self._ae = AE("TPS")
        for sop_class in (CTImageStorage, RTStructureSetStorage):
            self._ae.add_supported_context(sop_class, syntaxes)

    def __enter__(self):
        handlers = [(evt.EVT_C_STORE, self._store)]
        self._ae.start_server(("127.0.0.1", self.port), block=False, evt_handlers=handlers)
        return self

    def __exit__(self, *_):
        self._ae.shutdown()

    def _store(self, event):
        dataset = pydicom.dcmread(BytesIO(event.encoded_dataset()))
        if (status := self.answer(dataset)) == 0:
            self.received.append(dataset)
        return status

    def hang_up(self):
        for association in self._ae.active_associations:
            association.dul.socket.close()

    def structure_sets(self, series_uid):
        sets = [d for d in self.received if d.SOPClassUID == RTStructureSetStorage]
        return [d for d in sets if referenced_series(d).SeriesInstanceUID == series_uid]

    def wait_for_structure_set(self, series_uid, number=1):
        return wait_until(lambda: self.structure_sets(series_uid)[number - 1 :])[0]


class RunningNode:
    """`aiace-node serve` in `folder`, sending to `tps`; `options` are `write_settings`'s."""

    def __init__(self, folder, tps=None, *, wait_for_web=True, tps_port=None, **options):
        self.config = write_settings(folder, tps.port if tps else tps_port, **options)
        self.settings = load_settings(self.config)
        self.port = self.settings.dicom.port
        self.url = f"http://127.0.0.1:{self.settings.http.port}"
        self._log_path = folder / "node.log"
        self._wait_for_web = wait_for_web

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        command = [sys.executable, "-m", "aiace_node", "serve", "--config", self.config]
        with self._log_path.open("a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            self.wait_until(self._is_up)
        except BaseException:
            self.kill()
            raise

    def _is_up(self):
        assert self.process.poll() is None, self.log
        assert not (self._wait_for_web and "web failed" in self.log), self.log
        if not (self.settings.data_dir / "run").is_dir():
            return False
        if not presence.is_ready(self.settings.data_dir, "receiver"):
            return False
        with suppress(httpx.TransportError):
            return not self._wait_for_web or httpx.get(f"{self.url}/healthz").is_success

    def stop(self):
        """SIGTERM; returns the exit code."""
        self.process.terminate()
        return self.process.wait(60)

    def kill(self, role=None):
        """kill -9 of one child; or of the supervisor, returning once its children have gone."""
        if role:
            os.kill(self.pid(role), signal.SIGKILL)
            return
        self.process.kill()
        self.process.wait()
        if (self.settings.data_dir / "run").is_dir():
            for lock in ("serve", "receiver", "worker"):
                with presence.exclusive(self.settings.data_dir, lock):
                    pass

    def pid(self, role):
        """Of "receiver", "worker" or "web"."""
        return int(re.findall(rf"started {role} as process (\d+)", self.log)[-1])

    @property
    def log(self):
        return self._log_path.read_text()

    @cached_property
    def store(self):
        return open_store(self.settings)

    def token(self, name="Tester", role="administrator"):
        return create_token(self.store, name, role)

    def send(self, datasets, **titles):
        assert send(self.port, datasets, **titles) == [0] * len(datasets)

    def wait_until(self, condition):
        return wait_until(condition, explain=lambda: self.log)

    def history(self, series_uid):
        with self.store.read() as session:
            return history(session, series_uid)

    def wait_for_state(self, series_uid, *states):
        """Returns the series' history once it is in one of `states`."""

        def arrived():
            with self.store.read() as session:
                series = session.get(Series, series_uid)
            return series and series.state in states

        self.wait_until(arrived)
        return self.history(series_uid)
