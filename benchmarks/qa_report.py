"""`aiace-node qa report` on 100 and 1,000 stored cases of up to 21 organs.

The cases are two-observers' 28, measured and registered once and then copied in the database.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

from sqlalchemy import insert, select

from aiace_node.store.qa import QaCase, QaMap, QaSample, QaStructure
from benchmarks.harness import print_table
from benchmarks.qa_observers import FOLDER, make_study
from tests.qa.studies import FIRST_DAY, Study

ORIGINALS = 28
IDS_PER_CASE = 1000


def add_copies(store, numbers, originals=ORIGINALS):
    with store.write() as session:
        cases, structures, samples, maps = (
            session.execute(select(kind.__table__)).mappings().all()
            for kind in (QaCase, QaStructure, QaSample, QaMap)
        )
        for number in numbers:
            case = cases[number % originals]
            own = {
                "id": number,
                "series_uid": f"1.2.{number}",
                "observer": f"Observer {'ABC'[number % 3]}",
                "reviewed_at": FIRST_DAY + timedelta(days=number),
            }
            session.execute(insert(QaCase), [{**case, **own}])
            its = [row for row in structures if row["case_id"] == case["id"]]
            ids = {row["id"]: number * IDS_PER_CASE + row["id"] for row in its}
            rows = [{**row, "id": ids[row["id"]], "case_id": number} for row in its]
            session.execute(insert(QaStructure), rows)
            for kind, table in ((QaSample, samples), (QaMap, maps)):
                its = [row for row in table if row["structure_id"] in ids]
                rows = [{**row, "structure_id": ids[row["structure_id"]]} for row in its]
                session.execute(insert(kind), rows)


def main():
    if not (FOLDER / "report.html").exists():
        make_study()
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(FOLDER / "data", Path(scratch, "data"))
        study, page = Study(Path(scratch)), Path(scratch, "report.html")
        command = [sys.executable, "-m", "aiace_node", "qa", "report", "--config", study.config]
        for held, count in ((ORIGINALS, 100), (100, 1000)):
            add_copies(study.store, range(held + 1, count + 1))
            start = time.perf_counter()
            subprocess.run([*command, "--out", page], check=True, stdout=subprocess.DEVNULL)
            seconds = time.perf_counter() - start
            assert f"{count} cases" in page.read_text()
            rows.append((count, seconds, page.stat().st_size / 1e6))
    print_table(("Cases", "Whole command, s", "Page, MB"), rows)


if __name__ == "__main__":
    main()
