import re
from datetime import timedelta

import httpx
import pytest
from sqlalchemy import update

from aiace_node.client import Client
from aiace_node.store.tables import now
from aiace_node.store.tokens import BrowserSession, create_token
from tests.web.shapes import refused

OWN_PAGE = {"X-AIACE-Session": "main"}


@pytest.fixture
def http(node):
    with httpx.Client(base_url=f"{node.url}/api/v1", timeout=60) as client:
        yield client


def test_every_documented_route_but_health_and_metrics_needs_a_token(node, http):
    # They hold no patient's data, whereas a token given to Prometheus would open every series.
    open_to_all = "/healthz", "/metrics"
    paths = http.get(f"{node.url}/openapi.json").json()["paths"]
    assert "/api/v1/edit" in paths
    for path, methods in paths.items():
        for method in methods:
            answer = http.request(method, node.url + re.sub(r"\{\w+\}", "1", path))
            assert answer.status_code == (200 if path in open_to_all else 401), path


def test_a_token_is_printed_alone_stored_hashed_listed_and_revoked(cli, node):
    code, out, _ = cli("token", "create", "Dr [bold]", "--config", node.config)
    assert code == 0 and re.fullmatch(r"\w+\n", out)
    for path in node.settings.data_dir.glob("node.sqlite*"):
        assert out.strip().encode() not in path.read_bytes()
    with Client(node.url, out) as client:
        assert client.call("GET", "/session") == {"name": "Dr [bold]", "role": "editor"}
        assert cli("token", "revoke", "Dr [bold]", "--config", node.config).code == 0
        with refused(401):
            client.call("GET", "/session")
    listed = cli("token", "list", "--config", node.config).out
    assert re.search(r"Dr \[bold\] +editor .* revoked", listed)
    code, _, err = cli("token", "revoke", "Dr [bold]", "--config", node.config)
    assert code == 1 and "no token" in err


def test_an_expired_token_is_refused(node):
    with Client(node.url, create_token(node.store, "Past", days=-1)) as client, refused(401):
        client.call("GET", "/session")


@pytest.mark.parametrize(
    ("action", "body"),
    [
        ("retry", None),
        ("release", {"reason": "x"}),
        ("discard", {"reason": "x"}),
        ("run", {"rule": "bone"}),
    ],
)
def test_only_administrators_act_on_a_series(api, admin, action, body):
    with refused(403):
        api.call("POST", f"/series/1.2.3/{action}", body)
    with refused(404):
        admin.call("POST", f"/series/1.2.3/{action}", body)


def test_a_cookie_reads_but_changes_nothing_without_the_apps_header(node, http):
    token = node.token("Cookie")
    assert http.post("/session", json={"token": token}).status_code == 403
    answer = http.post("/session", json={"token": token}, headers=OWN_PAGE)
    cookie = answer.headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=strict" in cookie and token not in cookie
    assert http.get("/series").headers["cache-control"] == "no-store"
    assert http.post("/links", json={}).status_code == 403
    assert http.post("/links", json={}, headers=OWN_PAGE).status_code == 201

    kept = {"Cookie": cookie.partition(";")[0]}
    http.delete("/session", headers=OWN_PAGE)
    assert http.get("/series", headers=kept).status_code == 401


def test_a_link_works_once_and_its_session_ends_with_its_token(cli, node, http):
    with Client(node.url, node.token("Linked")) as client:
        link = client.call("POST", "/links", {})["path"].removeprefix("/#link=")
    assert http.get("/session", headers={"Cookie": f"aiace_main={link}"}).status_code == 401
    assert http.post("/session", json={"link": link}, headers=OWN_PAGE).json()["name"] == "Linked"
    assert http.post("/session", json={"link": link}, headers=OWN_PAGE).status_code == 401
    assert http.get("/session").status_code == 200
    cli("token", "revoke", "Linked", "--config", node.config)
    assert http.get("/session").status_code == 401


def test_a_link_expires(api, node, http):
    link = api.call("POST", "/links", {})["path"].removeprefix("/#link=")
    with node.store.write() as session:
        links = update(BrowserSession).where(BrowserSession.is_link)
        session.execute(links.values(expires_at=now() - timedelta(seconds=1)))
    assert http.post("/session", json={"link": link}, headers=OWN_PAGE).status_code == 401
