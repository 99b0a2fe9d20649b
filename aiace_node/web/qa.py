"""QA's routes: returning a structure set, and the live report."""

from datetime import date
from typing import Annotated
from urllib.parse import quote, urlencode

from fastapi import APIRouter, Body, Path, Query
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, BeforeValidator

from aiace_node.dicom.header import is_uid
from aiace_node.dicom.rtstruct_read import read_structure_set
from aiace_node.pipeline.qa import submit_review
from aiace_node.qa.records import Review
from aiace_node.qa.report.content import Filters
from aiace_node.qa.report.page import content_policy, render_page
from aiace_node.qa.report.stored import load_report, openable_series
from aiace_node.store.qa import QaReturn, ReturnState
from aiace_node.web.context import CurrentNode, CurrentUser
from aiace_node.web.refusals import Refusal

router = APIRouter(prefix="/qa", tags=["QA"])

# The page's form sends a date that was left blank as an empty string.
Day = Annotated[date | None, BeforeValidator(lambda text: text or None), Query()]


class Returned(BaseModel):
    id: int
    state: ReturnState
    reason: str


@router.post("/structure-sets", status_code=202)
def return_structure_set(
    node: CurrentNode,
    user: CurrentUser,
    data: Annotated[bytes, Body(media_type="application/dicom")],
) -> Returned:
    """Hand in an adjusted RTSTRUCT, with the token's owner as its observer."""
    series_uid = next(filter(is_uid, read_structure_set(data).referenced_series_uids), None)
    with node.store.write() as session:
        number = submit_review(session, data, Review(user.name))
    node.edit_log.audit(user, "received", series_uid, "Structure set")
    return returned_structure_set(node, number)


@router.get("/structure-sets/{number}")
def returned_structure_set(
    node: CurrentNode, number: Annotated[int, Path(ge=1, lt=2**31)]
) -> Returned:
    """Whether it was paired, and if not, why."""
    with node.store.read() as session:
        row = session.get(QaReturn, number)
    if row is None:
        raise Refusal(404, f"No structure set came back under the number {number}.")
    return Returned(id=row.id, state=row.state, reason=row.reason)


@router.get("/report", response_class=HTMLResponse)
def report(
    node: CurrentNode,
    user: CurrentUser,
    since: Day = None,
    until: Day = None,
    model_version: str = "",
    protocol: str = "",
    observer: str = "",
    approval: str = "",
) -> HTMLResponse:
    """The page that `aiace-node qa report` writes, with links to the editor."""
    filters = Filters(since, until, model_version, protocol, observer, approval)
    series = openable_series(node.store)

    def editor_link(number: int, structure: str, z_mm: float | None) -> str | None:
        query = {"structure": structure} | ({} if z_mm is None else {"z": f"{z_mm:.2f}"})
        if number not in series:
            return None
        return f"/#/qa-case/{series[number]}?{urlencode(query, quote_via=quote)}"

    page = render_page(load_report(node.store, node.settings.qa, filters), editor_link=editor_link)
    node.edit_log.audit(user, "viewed", None, "QA report")
    policy = f"{content_policy()}; frame-ancestors 'self'"
    return HTMLResponse(page, headers={"Content-Security-Policy": policy})
