import json
from datetime import timedelta

import pytest
from pydantic import ValidationError

from aiace_node.service.webhook import WebhookError, announce
from aiace_node.settings import Settings, Webhook
from aiace_node.store.database import open_store
from aiace_node.store.events import record_event
from aiace_node.store.node import Node
from aiace_node.store.tables import Event, now
from tests.hook import Hook

pytestmark = pytest.mark.on_both_databases


@pytest.fixture(scope="module")
def store(tmp_path_factory, database_url):
    return open_store(Settings(data_dir=tmp_path_factory.mktemp("hook"), database_url=database_url))


@pytest.fixture
def hook(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with Hook() as hook:
        yield hook


def run(store, kinds=(), **webhook):
    """As a newly started receiver would."""
    with store.write() as session:
        for kind in kinds:
            record_event(session, kind, "1.2.3.4", "The file 'Secret^Phantom.dcm'", "Tester")
    announce(Node(store, Settings(webhook=webhook or None), []))


def test_events_are_posted_in_order_once_and_name_nobody(store, hook):
    run(store, ["held"])
    kinds = ["held", "kept", "failed", "superseded", "drift"]
    run(store, [*kinds, "released"], url=hook.url, authorization="Bearer abc")
    run(store, url=hook.url)
    assert hook.kinds == kinds
    assert hook.requests[0][1]["Authorization"] == "Bearer abc"
    assert set(hook.received[0]) == {"id", "event", "time", "node", "text"}
    assert not any(word in json.dumps(hook.received) for word in ("Secret", "1.2.3.4", "Tester"))


def test_details_and_the_choice_of_events(store, hook):
    run(store, ["held", "drift"], url=hook.url, events="held", details=True)
    (body,) = hook.received
    assert (body["series_uid"], body["message"]) == ("1.2.3.4", "The file 'Secret^Phantom.dcm'")


@pytest.mark.parametrize("status", [302, 404, 503])
def test_what_is_not_taken_is_kept_and_goes_nowhere_else(store, hook, status):
    hook.status = status
    with pytest.raises(WebhookError, match=f"^the webhook answers with status {status}$"):
        run(store, ["failed", "held"], url=hook.url)
    hook.status = 200
    run(store, url=hook.url)
    assert hook.kinds == ["failed", "held"]
    assert {path for path, _ in hook.requests} == {"/secret-path"}


def test_stale_news_is_given_up(store, hook):
    with store.write() as session:
        session.add(Event(kind="held", message="", at=now() - timedelta(days=6)))
    run(store, ["drift"], url=hook.url)
    assert hook.kinds == ["drift"]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"url": "file:///tmp/hook"}, "http:// or https://"),
        ({"url": "http://127.0.0.1:port/"}, "Port"),
        ({"url": "http://me:secret@127.0.0.1/"}, "user name"),
        ({"authorization": "a\r\nX: b"}, "one line"),
        ({"events": ["hold"]}, "did you mean held"),
        ({"url": "http://hooks.example/", "details": True}, "https://"),
    ],
)
def test_mistakes_in_its_settings(keys, cause):
    with pytest.raises(ValidationError, match=cause):
        Webhook(**{"url": "http://127.0.0.1/"} | keys)
