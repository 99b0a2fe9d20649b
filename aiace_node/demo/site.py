"""The demo's little hospital: the real node in its own process, and a stand-in planning system."""

import queue
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pydicom.uid import RTStructureSetStorage
from pynetdicom import AE, evt

from aiace_node.errors import InputError

HOST = "127.0.0.1"
SCANNER_AE = "DEMO_CT"
NODE_AE = "AIACE"
_START_SECONDS = 300

_RULE = f"""\
model = "head-neck"
send_to = ["tps"]

[match]
CallingAETitle = ["{SCANNER_AE}"]  # whatever the scan's protocol is called
"""


@dataclass(frozen=True)
class Site:
    folder: Path
    dicom_port: int
    http_port: int

    @property
    def config(self) -> Path:
        return self.folder / "aiace-node.toml"

    @property
    def log(self) -> Path:
        return self.folder / "node.log"

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.http_port}"

    def deliver_to(self, destination: str) -> None:
        """Writes the settings, with this TOML as the planning system's address."""
        self.config.write_text(
            f'[dicom]\nae_title = "{NODE_AE}"\nport = {self.dicom_port}\nquiet_seconds = 1\n\n'
            f"[http]\nport = {self.http_port}\n\n"
            f'[sources.scanner]\nae_title = "{SCANNER_AE}"\nhost = "{HOST}"\n\n'
            f"[destinations.tps]\n{destination}\n"
        )


def make_site(folder: Path) -> Site:
    """On ports that are free, so that the demo disturbs no node that runs here."""
    (folder / "routing_rules").mkdir(parents=True)
    (folder / "routing_rules" / "demo.toml").write_text(_RULE)
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(2)]
        return Site(folder, *(probe.getsockname()[1] for probe in probes))


@contextmanager
def planning_system(site: Site) -> Iterator[queue.Queue[bytes]]:
    """Becomes the site's destination. Yields the structure sets that it is sent."""
    received: queue.Queue[bytes] = queue.Queue()

    def store(event: evt.Event) -> int:
        received.put(event.encoded_dataset())
        return 0

    ae = AE("DEMO_TPS")
    ae.add_supported_context(RTStructureSetStorage)
    server = ae.start_server((HOST, 0), block=False, evt_handlers=[(evt.EVT_C_STORE, store)])
    assert server
    site.deliver_to(f'ae_title = "DEMO_TPS"\nhost = "{HOST}"\nport = {server.server_address[1]}')
    try:
        yield received
    finally:
        ae.shutdown()


@contextmanager
def running_node(site: Site) -> Iterator[None]:
    command = [sys.executable, "-m", "aiace_node", "serve", "--config", str(site.config)]
    with site.log.open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            deadline_s = time.monotonic() + _START_SECONDS
            while not _is_healthy(site):
                if process.poll() is not None or time.monotonic() > deadline_s:
                    raise InputError(f"The node did not start:\n{site.log.read_text()}")
                time.sleep(0.2)
            yield
        finally:
            process.terminate()


def _is_healthy(site: Site) -> bool:
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with suppress(OSError), without_proxy.open(f"{site.url}/healthz", timeout=5):
        return True
    return False
