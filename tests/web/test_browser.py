"""The app in Chromium, on small phantoms."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.web.browser import EditorPage
from tests.web.shapes import away_mm, box, change, decide, open_draft, redraw, rois, standing
from tests.web.test_drafts import qa_case
from tests.web.test_handovers import hand_over, outcome

MARKUP = "<b>x</b><img src=y>"


@pytest.fixture
def open_editor(new_page):
    def open_editor(uid, user="Clinician"):
        editor = EditorPage(new_page(user), f"/#/series/{uid}?structure=Bone&z=6")
        editor.page.keyboard.press("f")
        return editor

    return open_editor


def test_sign_in_search_and_names_stay_text(node, send, new_page):
    page = new_page()
    page.goto("/")
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_text("unknown, expired or revoked")).to_be_visible()
    page.get_by_label("Token").fill(node.token(MARKUP, "editor"))
    page.keyboard.press("Enter")
    page.get_by_role("searchbox").fill("<img")
    expect(page.get_by_text("No series matches")).to_be_visible()
    assert page.evaluate("document.cookie") == ""

    send("unmatched", PatientName=MARKUP, PatientID=MARKUP, ProtocolName=MARKUP)
    expect(page.locator("tbody")).to_contain_text("No rule matches")
    expect(page.get_by_role("button", name="Retry")).to_have_count(0)
    assert page.locator("main b, main img, header b").count() == 0
    page.get_by_role("link", name=MARKUP).click()
    EditorPage(page)
    expect(page.get_by_role("heading", name=MARKUP)).to_be_visible()
    assert page.locator("main b, main img").count() == 0

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()


def test_an_administrator_releases_and_runs_a_rule_from_the_worklist(node, send, new_page, tps):
    uid = send("held", z_mm=[0, 3, 6, 9, 15, 21], ProtocolName="Pelvis")
    page = new_page("Physicist", "administrator")
    page.goto("/")
    page.get_by_role("searchbox").fill(uid)
    expect(page.locator("tbody")).to_have_count(1)
    expect(page.locator("tbody")).to_contain_text("Slices look lost")
    page.get_by_role("button", name="Release").click()
    page.get_by_label("Why is it safe").fill("Scanned that way")
    page.keyboard.press("Enter")
    expect(page.locator("tbody")).to_contain_text("No rule matches")
    page.get_by_role("button", name="Run rule").click()
    page.get_by_role("combobox").select_option("bone")
    page.get_by_role("button", name="Run", exact=True).click()
    tps.wait_for_structure_set(uid)
    page.get_by_role("button", name="History").click()
    expect(page.get_by_role("dialog")).to_contain_text("released by Physicist: Scanned that way")


def test_the_tools(api, send, open_editor, tps):
    uid = send()
    change(api, open_draft(api, uid), *(redraw("Bone", z, box(20, 15, 34, 27, z)) for z in (6, 9)))
    editor = open_editor(uid)
    page = editor.page

    def bone():
        return standing(open_draft(api, uid), "Bone")

    before = bone()
    start, end = editor.on_screen((38, 16)), editor.on_screen((38, 26))
    editor.drag(start, end)
    page.get_by_title("Undo").click()
    expect(page.get_by_title("Undo")).to_be_disabled()
    editor.press("Control+y")
    assert max(away_mm(bone()[6], (38, y)) for y in (16, 21, 26)) < 1
    editor.press("Control+z")
    assert bone() == before

    page.keyboard.press("h")
    with editor.changing():
        editor.drag(editor.on_screen((20, 21)), editor.on_screen((16, 21)))
    assert away_mm(bone()[6], (16, 21)) < 0.2
    assert [34, 15, 6] in bone()[6][0] and [34, 27, 6] in bone()[6][0]
    with editor.changing():
        editor.drag(editor.on_screen((27, 15)), editor.on_screen((27, 33)))
    assert np.array(bone()[6][0])[:, 1].max() == 27, "the outline was pulled through itself"

    by_hand = bone()[6]
    page.mouse.wheel(0, -100)
    editor.wait_for("slice", "3")
    editor.button("Boundary").click()
    editor.button("Spread").click()
    with page.expect_request("**/edit") as sent:
        editor.click((38, 21))
    assert sent.value.post_data_json["spread"]["locked_z"] == [6]
    assert bone()[6] == by_hand and away_mm(bone()[9], (38, 21)) < 0.75
    editor.press("Delete")
    assert bone()[9] == []

    editor.button("Spread").click()
    editor.button("Add structure").click()
    page.get_by_label("Name").fill("Node")
    editor.press("Enter")
    editor.click((20, 30))
    editor.select("External")
    editor.button("Reject structure").click()
    page.get_by_label("Reason").fill("Includes the couch")
    editor.press("Enter")
    editor.accept()
    accepted = rois(tps.wait_for_structure_set(uid, 2))
    assert list(accepted) == ["Bone", "Node"] and accepted["Node"][1]


def test_a_margin_is_shown_as_outdated_and_follows_its_organ_on_accepting(send, open_editor, tps):
    editor = open_editor(uid := send(ProtocolName="derived"))
    expect(editor.page.get_by_text("outdated")).to_have_count(0)
    editor.click((34, 28))
    expect(editor.page.locator("li", has_text="Bone_PRV")).to_contain_text("outdated")
    editor.accept()
    _, margin = rois(tps.wait_for_structure_set(uid, 2))["Bone_PRV"]
    assert min(x for polygon in margin for x, _, z in polygon if z == 6) < 32.5


def test_work_survives_a_reload_and_a_restart_and_a_colleague_is_told(api, node, send, open_editor):
    uid = send()
    editor, colleague = open_editor(uid, "First"), open_editor(uid, "Second")
    color = next(s["color"] for s in open_draft(api, uid)["structures"] if s["name"] == "Bone")
    editor.click((34, 28))
    expect(colleague.page.get_by_text("changed in another window, by First")).to_be_visible()
    expect(colleague.button("Accept")).to_be_hidden()

    editor.page.keyboard.press("ArrowUp")
    editor.wait_for("slice", "3")
    node.kill("web")
    editor.page.keyboard.press("Delete")
    expect(editor.page.get_by_text("Not saved yet")).to_be_visible()
    expect(editor.page.get_by_text("All changes saved")).to_be_visible()

    editor.page.reload()
    editor.wait_for("slice", "2")
    editor.page.keyboard.press("f")
    assert editor.shows(color, (34, 28), reach=8)
    assert standing(open_draft(api, uid), "Bone")[9] == []


def test_two_handovers_open_side_by_side_by_links_that_work_once(api, send, new_page):
    uid = send("unmatched")
    organ = {"name": MARKUP, "contours": [box(20, 15, 34, 27, 6)]}
    first, second = (hand_over(api, uid, organ, observer=name) for name in ("One", "Two"))
    editor = EditorPage(new_page(), first["path"])
    other = EditorPage(editor.page.context.new_page(), second["path"])
    assert "link" not in editor.page.url

    editor.page.keyboard.press("f")
    editor.click((38, 21))
    editor.accept()
    expect(editor.page.get_by_text("Accepted by One")).to_be_visible()
    (edited,) = outcome(api, first)["structures"]
    assert away_mm([one["points"] for one in edited["contours"]], (38, 21)) < 0.75

    other.button("Reject set").click()
    other.page.get_by_label("Reason").fill("Wrong scan")
    other.confirm("Reject")
    expect(other.page.get_by_text("Rejected by Two")).to_be_visible()
    assert outcome(api, second)["reason"] == "Wrong scan"

    late = new_page()
    late.goto(first["path"])
    expect(late.get_by_text("That link has been used")).to_be_visible()


def test_a_worst_case_opens_from_the_live_report(api, node, send, new_page):
    draft = open_draft(api, uid := send(PatientName="Test^Worst"))
    change(api, draft, redraw("Bone", 6, box(8, 10, 55, 38, 6)))
    decide(api, draft, "accept")
    qa_case(node, uid)
    page = new_page()
    page.goto(api.call("POST", "/links", {})["path"])
    page.get_by_role("link", name="QA").click()
    page.frame_locator("iframe").locator(f'a[href*="{uid}"]').first.dispatch_event("click")
    editor = EditorPage(page)
    expect(page.get_by_role("heading", name="Test, Worst")).to_be_visible()
    expect(page.locator("li[aria-current=true]")).to_contain_text("Bone")
    editor.wait_for("slice", "2")
    expect(editor.button("Accept")).to_be_hidden()


def test_the_api_documentation_loads_from_the_node_alone(new_page):
    page = new_page()
    page.goto("/docs")
    expect(page.get_by_text(re.compile("/api.*/edit$"))).to_be_visible()
    expect(page.get_by_role("button", name="Authorize").first).to_be_visible()
