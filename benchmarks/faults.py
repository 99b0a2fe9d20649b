"""200 series from 8 senders at once, through kills, a failing planning system and a full disk."""

import argparse
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.harness import print_table
from tests.faults import SENDERS, mistakes, run_storm
from tests.faulty_site import FaultySite
from tests.postgres import Postgres


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--series", type=int, default=200)
    parser.add_argument("--tmpfs", action="store_true", help="fill a real disk; needs root")
    parser.add_argument("--postgresql", action="store_true")
    parser.add_argument("--keep", type=Path, help="a new folder, to keep the node's log in")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = stack.enter_context(Postgres()).new_database() if options.postgresql else None
        site = stack.enter_context(FaultySite(folder, tmpfs=options.tmpfs, database_url=url))
        patients, tally = run_storm(site, options.series // SENDERS, options.seed)
    found = mistakes(site, patients)
    outcome = [
        ("series sent", len(patients)),
        ("structure sets offered, repeats included", len(site.offered)),
        ("structure set UIDs that arrived", len({s.SOPInstanceUID for s in site.tps.received})),
        ("missing, doubled, partial or another patient's", len(found)),
    ]
    print_table(["What", "Count"], [*sorted(tally.items()), *outcome])
    sys.exit("\n".join(f"{uid}: {why}" for uid, why in found) or None)


if __name__ == "__main__":
    main()
