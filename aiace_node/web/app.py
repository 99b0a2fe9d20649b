"""The routes, the browser app and the API's own documentation, put together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST

from aiace_node import __version__
from aiace_node.store import presence
from aiace_node.web import (
    changes,
    comparison,
    drafts,
    edit,
    handovers,
    qa,
    review,
    series,
    sessions,
    worklist,
)
from aiace_node.web.context import CurrentNode, WebNode
from aiace_node.web.gate import API, Gate
from aiace_node.web.refusals import Problem, Refusal, handle_errors

STATIC = Path(__file__).with_name("static")

_open_to_all = APIRouter()


@_open_to_all.get("/healthz", tags=["Health"], openapi_extra={"security": []})
async def health(node: CurrentNode) -> dict[str, str]:
    """200 once the node can receive and edit."""
    if not presence.is_ready(node.store.data_dir, "receiver"):
        raise Refusal(503, "The DICOM receiver is not running.")
    return {"status": "ok"}


@_open_to_all.get(
    "/metrics", tags=["Health"], openapi_extra={"security": []}, response_class=Response
)
def metrics(node: CurrentNode) -> Response:
    """For Prometheus. Nothing in it comes from a patient's data."""
    return Response(node.metrics.render(node), media_type=CONTENT_TYPE_LATEST)


@_open_to_all.get("/", include_in_schema=False)
async def index() -> FileResponse:
    return FileResponse(STATIC / "index.html")


def create_app(node: WebNode) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with node.edit_log:
            yield

    app = FastAPIOffline(
        lifespan=lifespan,
        title="aiace-node",
        version=__version__,
        description="Coordinates are DICOM patient millimetres. Make a token with "
        "`aiace-node token create NAME`, and enter it under Authorize.",
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        responses={"4XX": {"model": Problem, "description": "Refused, with the cause"}},
        # Requests hold patients' data, so no variable in the environment may export them.
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )
    app.state.node = node
    # Routes are tried in order, so the click comes first.
    editor = edit, series, drafts, changes, review, handovers
    for module in (*editor, worklist, sessions, qa, comparison):
        app.include_router(module.router, prefix=API)
    app.include_router(_open_to_all)
    app.mount("/static", StaticFiles(directory=STATIC))
    app.add_middleware(Gate, store=node.store)
    handle_errors(app)
    # The gate does the checking, so no route declares it. FastAPI keeps this schema for later.
    schema = app.openapi()
    schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    schema["security"] = [{"token": []}]
    return app
