"""The report as one HTML page, for a file and for the browser app alike."""

import base64
import hashlib
import statistics
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup
from numpy.typing import NDArray

from aiace_node import __version__
from aiace_node.geometry.sides import side_of
from aiace_node.qa.findings import signed
from aiace_node.qa.population import SurfaceMap
from aiace_node.qa.records import Outcome
from aiace_node.qa.regions import REGIONS
from aiace_node.qa.report import charts
from aiace_node.qa.report.content import Report

EditorLink = Callable[[int, str, float | None], str | None]
"""From a case's number, a structure and a z, to the address that opens the editor there."""

_ASSETS = files(__package__) / "assets"


def render_page(report: Report, note: str = "", editor_link: EditorLink | None = None) -> str:
    """With `editor_link` the page is the live one, and has a form for the filters."""
    drawn = [organ for organ in report.organs if organ.reviewed or organ.counts["missed"]]
    measured = [organ for organ in report.organs if organ.spread]
    spreads = [spread for organ in measured for spread in organ.by_observer.values()]
    seconds = [case.seconds for case in report.cases if case.seconds is not None]
    rows = [row for organ in report.organs for row in organ.rows]
    located = [finding.organ for finding in report.findings if finding.where]
    return _template().render(
        report=report,
        settings=report.settings,
        note=note,
        editor_link=editor_link,
        drawn=drawn,
        measured=measured,
        most_telling=sorted(measured, key=lambda organ: [*located, organ.name].index(organ.name)),
        anchors={organ.name: index for index, organ in enumerate(report.organs)},
        by_organ={organ.name: organ.spread for organ in measured},
        observers_extent=charts.extent_mm(spreads, report.settings.meaningful_mm),
        remarks=[row for row in rows if row.outcome.rejection or _is_puzzle(row.outcome)],
        about={
            key: Counter(getattr(case, key) for case in report.cases).most_common()
            for key in ("model_version", "protocol", "scanner", "observer", "approval")
        },
        timed=len(seconds),
        median_seconds=statistics.median(seconds or [0]),
        clicks=sum(row.outcome.clicks for row in rows),
        made_at=datetime.now().astimezone(),
    )


def _is_puzzle(outcome: Outcome) -> bool:
    return outcome.status == "not_measurable" and not outcome.missed


@cache
def content_policy() -> str:
    """Allows the page's own script and nothing from anywhere else."""
    digest = base64.b64encode(hashlib.sha256(_asset("surfaces.js").encode()).digest()).decode()
    return (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; "
        "img-src data:; form-action 'self'; base-uri 'none'"
    )


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["signed"] = signed
    environment.globals.update(
        charts=charts,
        packed=_packed,
        side_of=side_of,
        regions=REGIONS,
        version=__version__,
        policy=content_policy(),
        style=Markup(_asset("page.css")),
        script=Markup(_asset("surfaces.js")),
    )
    return environment.get_template("page.html")


def _packed(surface: SurfaceMap) -> dict[str, str]:
    """Little-endian arrays in base64, lengths in twentieths of a millimetre."""

    def pack(values: NDArray[Any], kind: str) -> str:
        return base64.b64encode(np.round(values).astype(kind).tobytes()).decode()

    percentiles_mm = np.column_stack([surface.p10_mm, surface.median_mm, surface.p90_mm])
    return {
        "vertices": pack(surface.mesh.vertices_mm * 20, "<i2"),
        "faces": pack(surface.mesh.faces, "<u2"),
        "percentiles": pack(percentiles_mm.clip(-1600, 1600) * 20, "<i2"),
        "regions": pack(surface.regions, "u1"),
    }
