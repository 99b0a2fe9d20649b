"""A small client for the node's HTTP API."""

import http.client
import select
import ssl
from collections.abc import Sequence
from typing import Any, Self
from urllib.parse import urlsplit

import numpy as np
from pydantic_core import from_json, to_json

from aiace_node.editing.request import Click, Spread
from aiace_node.errors import InputError
from aiace_node.geometry.structure import Contours, Polygon


class ApiError(InputError):
    """The node refused. `field` is the part of the request at fault, if one is."""

    def __init__(self, status: int, detail: str, field: str = "") -> None:
        super().__init__(detail)
        self.status = status
        self.field = field


class Client:
    """Keeps one connection open between calls, so use one client per thread.

    It is built on `http.client`, since the larger clients add about a millisecond to every click.
    """

    def __init__(
        self, url: str, token: str, timeout_s: float = 90, tls: ssl.SSLContext | None = None
    ) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise InputError(f"{url!r} is not a node's address, such as http://127.0.0.1:8080")
        self._connection = (
            http.client.HTTPSConnection(parts.netloc, timeout=timeout_s, context=tls)
            if parts.scheme == "https"
            else http.client.HTTPConnection(parts.netloc, timeout=timeout_s)
        )
        self._prefix = f"{parts.path.rstrip('/')}/api/v1"
        self._headers = {
            "Authorization": f"Bearer {token.strip()}",
            "Content-Type": "application/json",
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def edit(
        self,
        series_uid: str,
        structure: str,
        contours: Contours,
        clicks: Sequence[Click],
        new_clicks: int = 1,
        spread: Spread | None = None,
    ) -> dict[float, list[Polygon]]:
        """The slices that changed, in the form of `contours`: {z: [(n, 2) arrays of x and y]}."""
        body = {
            "series_uid": series_uid,
            "structure": structure,
            "contours": [
                [(x, y, z) for x, y in np.asarray(polygon).tolist()]
                for z in map(float, contours)
                for polygon in contours[z]
            ],
            "clicks": [{"point": _floats(one.point_mm), "kind": one.kind} for one in clicks],
            "new_clicks": new_clicks,
        }
        if spread:
            z_range, locked_z = _floats(spread.z_range_mm), _floats(spread.locked_z_mm)
            body["spread"] = {"z_range": z_range, "locked_z": locked_z}
        return {
            one["z"]: [np.array(polygon)[:, :2] for polygon in one["contours"]]
            for one in self.call("POST", "/edit", body)["slices"]
        }

    def call(self, method: str, path: str, body: object = None) -> Any:
        """Any route, by its path under /api/v1. Answers that are not JSON come back as bytes."""
        connection = self._connection
        # An idle connection has something to read only if the node has closed it.
        if connection.sock and select.select([connection.sock], [], [], 0)[0]:
            connection.close()
        try:
            payload = None if body is None else to_json(body)
            connection.request(method, self._prefix + path, payload, self._headers)
            response = connection.getresponse()
            content = response.read()
        except BaseException:
            connection.close()
            raise
        is_json = content and response.getheader("Content-Type") == "application/json"
        answer = from_json(content) if is_json else content
        if response.status < 300:
            return answer
        problem = answer if isinstance(answer, dict) else {}
        detail = problem.get("detail", response.reason)
        raise ApiError(response.status, detail, problem.get("field", ""))


def _floats(values: Sequence[float]) -> list[float]:
    return [float(value) for value in values]
