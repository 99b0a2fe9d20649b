"""The demo's steps, and what it says about them."""

import itertools
import shlex
import sysconfig
import time
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console
from rich.progress import track

from aiace_node.client import Client
from aiace_node.demo.patient import synthetic_ct, write_ct
from aiace_node.demo.picture import draw_contours
from aiace_node.demo.reviews import CASES, write_simulated_report
from aiace_node.demo.site import (
    HOST,
    NODE_AE,
    SCANNER_AE,
    Site,
    make_site,
    planning_system,
    running_node,
)
from aiace_node.dicom.folder import read_folder, scan_folder
from aiace_node.dicom.pixels import load_image
from aiace_node.dicom.rtstruct_read import read_structure_set
from aiace_node.dicom.series import CtSeries
from aiace_node.errors import InputError
from aiace_node.pipeline.senders import SendError, connect
from aiace_node.settings import Destination, load_settings
from aiace_node.store.database import open_store
from aiace_node.store.tokens import create_token

_WORKING = {
    "receiving": "The node waits until the series has been quiet for a second",
    "queued": "A rule matched; the job is queued",
    "segmenting": "Segmenting",
    "sending": "Sending the structure set to the planning system",
}
_JOB_SECONDS = 900


def run_demo(dicom_dir: Path | None, out: Path) -> None:
    console = Console(markup=False, highlight=False, soft_wrap=True)
    started_s = time.monotonic()

    def say(text: str) -> None:
        console.print(f"{time.monotonic() - started_s:5.1f} s  {text}")

    own_series = _largest_series(dicom_dir) if dicom_dir else None
    out = _new_folder(out)
    if own_series is None:
        say("Making the synthetic patient, an average of many scans")
        write_ct(synthetic_ct(), out / "ct")
    series = own_series or read_folder(out / "ct")
    uid = series.header.series_uid

    site = make_site(out / "node")
    with planning_system(site) as received:
        settings = load_settings(site.config)
        store = open_store(settings)
        token = create_token(store, "Demo", "administrator", days=30)
        say("Starting the node and a stand-in planning system, on this machine only")
        with running_node(site), Client(site.url, token) as client:
            say(f"Sending {len(series.slices)} images over DICOM (series {uid})")
            _send(series, site, console)
            for state in _states_until_done(client, uid, site):
                say(_WORKING[state])
        rtstruct = received.get_nowait()
    # The stand-in is gone, and whatever is accepted in the editor later needs somewhere to go.
    site.deliver_to('folder = "../accepted"')

    (out / "rtstruct.dcm").write_bytes(rtstruct)
    result = read_structure_set(rtstruct)
    say("The planning system received:")
    for structure in result.structures:
        slices = f"{len(structure.contours):>4} slices"
        console.print(f"           {structure.name:<16}{slices}  {structure.description}".rstrip())
    draw_contours(load_image(series), result.structures).save(out / "contours.png")
    say(
        f"Simulating {CASES} reviews of these contours, so that the QA report has something to show"
    )
    write_simulated_report(store, settings.qa, series, result.structures, out / "qa-report.html")
    console.print(_closing_words(out, site, uid, token))


def _largest_series(folder: Path) -> CtSeries:
    if not (found := scan_folder(folder)):
        raise InputError(f"{folder} holds no CT images")
    return read_folder(folder, series_uid=max(found, key=lambda uid: len(found[uid])))


def _new_folder(wanted: Path) -> Path:
    """Never an earlier run's, which may hold someone's edits. Private, as it may hold a patient."""
    for number in itertools.count(1):
        folder = wanted if number == 1 else Path(f"{wanted}-{number}")
        if not folder.exists():
            break
    try:
        folder.mkdir(mode=0o700, parents=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot be made: {error.strerror}; give --out") from None
    return folder


def _send(series: CtSeries, site: Site, console: Console) -> None:
    node = Destination(ae_title=NODE_AE, host=HOST, port=site.dicom_port)
    try:
        with connect(node, SCANNER_AE, [header for _, header in series.slices]) as send:
            for path, header in track(
                series.slices, "", console=console, transient=True, disable=not console.is_terminal
            ):
                send(path, header)
    except SendError as error:
        raise InputError(f"The node did not take the CT. {error} See {site.log}") from None


def _states_until_done(client: Client, uid: str, site: Site) -> Iterator[str]:
    deadline_s = time.monotonic() + _JOB_SECONDS
    previous = None
    while time.monotonic() < deadline_s:
        (row,) = client.call("GET", f"/series?search={uid}")
        if row["state"] == "done":
            return
        if row["state"] not in _WORKING:
            raise InputError(
                f"No contours were sent: the series is {row['state']}. {row['reason']}"
            )
        if row["state"] != previous:
            yield (previous := row["state"])
        time.sleep(0.1)
    raise InputError(f"The job did not finish in {_JOB_SECONDS} s; see {site.log}")


def _closing_words(out: Path, site: Site, uid: str, token: str) -> str:
    # After `make demo`, the program is not on the PATH.
    program = Path(sysconfig.get_path("scripts"), "aiace-node")
    if program.is_relative_to(Path.cwd()):
        program = program.relative_to(Path.cwd())
    return f"""
Done. Look at:
  {out / "contours.png"}    the contours on the CT
  {out / "rtstruct.dcm"}    as the planning system received it
  {out / "qa-report.html"}  QA on simulated corrections

To correct the contours by clicking, start the node again:
  {shlex.join([str(program), "serve", "--config", str(site.config)])}
then open
  {site.url}/#/series/{uid}
and sign in with this token:
  {token}
What you accept there is saved in {out / "accepted"}."""
