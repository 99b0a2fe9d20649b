"""Posting events to the department's webhook, in order, each at least once.

The events table is the outbox. The receiver sends, so that a worker in trouble is still reported.
"""

import json
import logging
import time
import urllib.error
import urllib.request
from datetime import timedelta
from http.client import HTTPException
from typing import NoReturn

from sqlalchemy import false, select, update

from aiace_node.errors import InputError
from aiace_node.pipeline.deliver import wait_seconds
from aiace_node.settings import WEBHOOK_TEXTS, Settings, Webhook
from aiace_node.store.node import Node
from aiace_node.store.tables import Event, now

log = logging.getLogger(__name__)

LOOK_SECONDS = 2.0
ANSWER_SECONDS = 10.0
PATIENCE = timedelta(days=5)
_BATCH = 100


class WebhookError(InputError):
    """Its message leaves out the URL, which is often the secret."""


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirected POST loses its body, and would take the secret to some other address."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def announce_forever(node: Node) -> NoReturn:
    failures, next_try_s, tried = 0, 0.0, node.settings.webhook
    while True:
        time.sleep(LOOK_SECONDS)
        if time.monotonic() < next_try_s and node.settings.webhook == tried:
            continue
        tried = node.settings.webhook
        try:
            announce(node)
            failures, next_try_s = 0, 0.0
        except Exception as error:
            failures += 1
            next_try_s = time.monotonic() + wait_seconds(failures)
            log.warning("%s (try %d)", error, failures)


def announce(node: Node) -> None:
    """Post all that is new. Raises `WebhookError` at the first that is not taken."""
    new = select(Event).where(Event.announced == false()).order_by(Event.id).limit(_BATCH)
    while True:
        with node.store.read() as session:
            events = session.scalars(new).all()
        if not events:
            return
        settings, done = node.settings, []
        try:
            for event in events:
                if (hook := settings.webhook) and event.kind in hook.events:
                    if now() - event.at < PATIENCE:
                        _post(hook, _body(settings, hook, event))
                    else:
                        log.error("webhook: gave up on event %d", event.id)
                done.append(event.id)
        finally:
            if done:
                with node.store.write() as session:
                    session.execute(update(Event).where(Event.id.in_(done)).values(announced=True))


def post_test(settings: Settings) -> None:
    if settings.webhook is None:
        raise WebhookError("the settings have no [webhook]")
    event = Event(id=0, kind="test", at=now(), message="")
    _post(settings.webhook, _body(settings, settings.webhook, event))


def _body(settings: Settings, hook: Webhook, event: Event) -> dict[str, object]:
    node = settings.dicom.ae_title
    text = f"{node}: {WEBHOOK_TEXTS.get(event.kind, 'This is a test.')}"
    body = {"id": event.id, "event": event.kind, "time": event.at.isoformat(), "node": node}
    if hook.details:
        body |= {"series_uid": event.series_uid, "message": event.message}
    return body | {"text": text}


def _post(hook: Webhook, body: dict[str, object]) -> None:
    headers = {"Content-Type": "application/json", "User-Agent": "aiace-node"}
    if hook.authorization:
        headers["Authorization"] = hook.authorization
    request = urllib.request.Request(hook.url, json.dumps(body).encode(), headers)
    try:
        urllib.request.build_opener(_NoRedirects).open(request, timeout=ANSWER_SECONDS).close()
    except urllib.error.HTTPError as error:
        error.close()
        raise WebhookError(f"the webhook answers with status {error.code}") from None
    except (OSError, HTTPException) as error:
        cause = getattr(error, "reason", type(error).__name__)
        raise WebhookError(f"the webhook does not answer ({cause})") from None
