"""Freezes what this release stores: `python -m tests.formats.freeze`, once for each release.

The archive is a backup of a small node caught in mid-work. Never replace a published release's.
"""

import shutil
import tarfile
import tempfile
from datetime import timedelta
from pathlib import Path

from aiace_node import __version__
from aiace_node.housekeeping.retention import tidy
from aiace_node.settings import Housekeeping
from aiace_node.store.backup import make_backup
from aiace_node.store.tables import now
from aiace_node.store.tokens import create_token
from tests.housekeeping.cases import corrected_set, done, edit_in_browser, send_back
from tests.node import PlanningSystem, write_settings
from tests.stepped_node import SteppedNode
from tests.synthetic import make_series, write_series


def fill(stepped, extras):
    """Each series' patient ID says what state it is left in."""
    done(stepped, expired := make_series(slices=6, PatientID="EXPIRED"))
    write_series(extras / "expired", expired)
    tidy(stepped.store, Housekeeping(), now() + timedelta(days=31))
    send_back(stepped, corrected_set(stepped.store, done(stepped, PatientID="REVIEWED")))
    edit_in_browser(stepped, done(stepped, PatientID="EDITED"))
    stepped.segment(stepped.take(make_series(slices=6, PatientID="SENDING")).series.uid)
    stepped.take(make_series(slices=6, PatientID="QUEUED"))
    stepped.transfer(make_series(slices=4, PatientID="ARRIVING"))
    create_token(stepped.store, "Tester", days=36500)
    (extras / "editor").mkdir()
    shutil.copy(stepped.node.models.get("aiace").folder / "manifest.json", extras / "editor")


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    with tempfile.TemporaryDirectory() as name, PlanningSystem() as tps:
        site, extras = Path(name), Path(name, "extras")
        stepped = SteppedNode(write_settings(site, tps.port), tps)
        fill(stepped, extras)
        own = {part: site / part for part in ("aiace-node.toml", "routing_rules", "models")}
        backup = make_backup(stepped.store.engine, stepped.store.data_dir, site / "backups", own)
        with tarfile.open(Path(__file__).with_name(f"{__version__}.tar.xz"), "w:xz") as archive:
            archive.add(backup, "backup", filter=anonymous)
            archive.add(extras, "extras", filter=anonymous)


if __name__ == "__main__":
    main()
