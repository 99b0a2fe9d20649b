"""One real node, and one real browser, for all of these tests."""

import pytest
from playwright.sync_api import expect

from aiace_node.client import Client
from tests.node import BONE_RULE, PlanningSystem, RunningNode
from tests.programs import free_port
from tests.synthetic import make_series
from tests.web.browser import chromium

RULES = {
    "bone": BONE_RULE,
    "kept": 'model = "bone"\nsend_to = ["tps"]\nkeep_back = true\n[match]\nProtocolName = "kept"',
    "derived": 'model = "bone"\nsend_to = ["tps"]\n[match]\nProtocolName = "derived"\n'
    '[structures.Bone]\n[structures.Bone_PRV]\nsource = "Bone"\nmargin_mm = 2',
    "offline": 'model = "bone"\nsend_to = ["dcmtk"]\n[match]\nProtocolName = "offline"',
    "real": 'model = "head-neck"\nsend_to = ["dcmtk"]\n[match]\nProtocolName = "real"',
}


@pytest.fixture(scope="package")
def tps():
    with PlanningSystem() as tps:
        yield tps


@pytest.fixture(scope="package")
def node(tmp_path_factory, tps):
    """Its destination `dcmtk` is down, unless a test starts storescp there."""
    extra = f'[destinations.dcmtk]\nae_title = "DCMTK"\nhost = "127.0.0.1"\nport = {free_port()}'
    with RunningNode(tmp_path_factory.mktemp("web"), tps, rules=RULES, extra=extra) as node:
        yield node


@pytest.fixture(scope="package")
def api(node):
    with Client(node.url, node.token("Editor One", "editor")) as client:
        yield client


@pytest.fixture(scope="package")
def admin(node):
    with Client(node.url, node.token("Admin")) as client:
        yield client


@pytest.fixture(scope="package")
def send(node):
    """`send(state, **options)` sends a phantom, and returns its UID once it is in `state`."""

    def send(state="done", images=None, **options):
        if state == "unmatched":
            options.setdefault("ProtocolName", "Pelvis")
        images = images or make_series(**{"slices": 8} | options)
        node.send(images)
        node.wait_for_state(images[0].SeriesInstanceUID, state)
        return str(images[0].SeriesInstanceUID)

    return send


@pytest.fixture(scope="package")
def browser(program):
    expect.set_options(timeout=60_000)
    with chromium(program("chromium")) as browser:
        yield browser


@pytest.fixture
def new_page(browser, node):
    """Pages in a browser profile of their own. A script error or an outside request fails."""
    contexts, faults = [], []

    def new_page(user=None, role="editor"):
        headers = {"Authorization": f"Bearer {node.token(user, role)}"} if user else {}
        context = browser.new_context(base_url=node.url, extra_http_headers=headers)
        context.set_default_timeout(60_000)
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("request", lambda r: r.url.startswith(node.url) or faults.append(r.url))
        context.on("console", lambda m: "Security Policy" in m.text and faults.append(m.text))
        contexts.append(context)
        return context.new_page()

    yield new_page
    for context in contexts:
        context.close()
    assert not faults
