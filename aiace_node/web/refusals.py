"""Every error leaves in one form: {"detail": a sentence, "field": where in the request, or ""}."""

import json
from collections.abc import Sequence
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from aiace_node.editing.request import EditError
from aiace_node.errors import InputError
from aiace_node.store.series import StateError, UnknownSeriesError


class Problem(BaseModel):
    detail: str
    field: str


class Refusal(InputError):
    def __init__(self, status: int, detail: str, field: str = "") -> None:
        super().__init__(detail)
        self.status = status
        self.field = field


def invalid(field: str, cause: str) -> Refusal:
    return Refusal(422, f"{field}: {cause}", field)


def first_fault(errors: Sequence[Any]) -> Refusal:
    """From pydantic's errors. The input is never echoed: it may be huge, or not be JSON at all."""
    error = errors[0]
    if error["type"] == "json_invalid":
        return invalid("body", f"is not valid JSON ({error['ctx']['error']})")
    if isinstance(error["input"], bytes):
        return invalid("body", "send JSON, with the header Content-Type: application/json")
    field = ".".join(str(part)[:64] for part in error["loc"])
    return invalid(field or "body", error["msg"].removeprefix("Value error, "))


def answer(error: Exception) -> Response:
    match error:
        case Refusal():
            refusal = error
        case RequestValidationError():
            # FastAPI starts each place with "body", "query" or "path".
            refusal = first_fault([one | {"loc": one["loc"][1:]} for one in error.errors()[:1]])
        case EditError():
            refusal = Refusal(422, str(error), error.field)
        case HTTPException(status_code=400):  # FastAPI's answer to bytes that it cannot decode
            refusal = invalid("body", "is not valid JSON in UTF-8")
        case HTTPException():
            refusal = Refusal(error.status_code, error.detail)
        case UnknownSeriesError():
            refusal = Refusal(404, _sentence(error), "series_uid")
        case StateError():
            refusal = Refusal(409, _sentence(error))
        case InputError():
            refusal = Refusal(422, str(error))
        case _:
            refusal = Refusal(500, "The node failed on this request; its log has the cause.")
    body = json.dumps({"detail": str(refusal), "field": refusal.field})
    headers = {"WWW-Authenticate": "Bearer"} if refusal.status == 401 else None
    return Response(body, refusal.status, headers, "application/json")


def _sentence(error: Exception) -> str:
    text = str(error)
    return f"{text[:1].upper()}{text[1:].rstrip('.')}."


def handle_errors(app: FastAPI) -> None:
    async def handle(_: Request, error: Exception) -> Response:
        return answer(error)

    for kind in (InputError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, handle)
