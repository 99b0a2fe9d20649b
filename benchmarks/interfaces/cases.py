"""QA over many cases of five organs: ten of two-observers, and then copies of them."""

import sqlite3
from contextlib import closing

from benchmarks.interfaces import calls, clicks, floors, inputs
from benchmarks.interfaces.pages import pages_of
from benchmarks.qa_report import add_copies

REPORT_SHOWN = (
    "(frame = document.querySelector('iframe')?.contentDocument)?.querySelector('h1') "
    "&& frame.readyState === 'complete'"
)


def reading(node):
    """The QA rows that a report is made from, by Python's sqlite3."""
    with closing(sqlite3.connect(node.store.engine.url.database)) as database:
        queries = [f"SELECT * FROM qa_{table}" for table in ("cases", "structures", "maps")]
        return floors.seconds(lambda: [database.execute(query).fetchall() for query in queries])


def rows(folder):
    pairs = inputs.observers()
    with calls.running(folder, {}) as node, pages_of(node, api := calls.Api(node)) as pages:
        config = "--config", node.config
        options = [f"--{kind}={pairs / kind}" for kind in ("automatic", "adjusted", "ct")]
        taken = calls.command("qa", "import", *options, *config)
        libraries = f"{calls.SURFACES}, sqlalchemy.orm"
        floor_s = floors.importing(libraries) + sum(map(floors.parsing, pairs.glob("a*/*.dcm")))
        floor = "imports + parse", floor_s
        yield "qa import", f"{inputs.PAIRS} cases", taken, *floor
        for name, *arguments in (("remeasure",), ("reference", inputs.ORGANS[0], 2)):
            taken = calls.command("qa", name, *arguments, *config)
            least = ("imports", floors.importing(libraries)) if arguments else floor
            yield f"qa {name}", f"{inputs.PAIRS} cases", taken, *least
        for count in (inputs.PAIRS, 1000):
            add_copies(node.store, range(inputs.PAIRS + 1, count + 1), inputs.PAIRS)
            given, read_s = f"{count:,} cases", reading(node)
            taken = calls.command("qa", "report", "--out", folder / "report.html", *config)
            floor_s = floors.importing(f"{calls.RECORDS}, numpy, jinja2") + read_s
            yield "qa report", given, taken, "imports + read the rows", floor_s
            taken, floor_s = calls.command("qa", "cases", *config), floors.importing(calls.RECORDS)
            yield "qa cases", given, taken, "imports", floor_s
            taken = api.time("GET", "/qa/report", repeats=3)
            yield "GET /qa/report", given, taken, "read the rows", api.empty_s + read_s
            yield from pages.rows("QA page", given, "#/qa", REPORT_SHOWN)
        calls.hold(node, inputs.SHORT)
        yield from clicks.meanwhile(node, api, inputs.SHORT, "/qa/report", f"a report on {given}")
