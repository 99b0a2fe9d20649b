"""The editor in Chromium, without a GPU, on the real CT: opening a case, clicking and scrolling.

Times are taken in the page. Each ends once the frame that shows the change has been rendered.
"""

import random
import statistics
import time

from benchmarks.click_latency import furthest, slices_to_edit
from benchmarks.harness import print_table
from benchmarks.served_ct import served_ct
from tests.programs import find_program
from tests.web.browser import EditorPage, chromium

# The editor sets these attributes as it paints; a task posted from there runs after that frame.
RECORDER = """
window.painted = {slice: [], version: []};
window.pressed = [];
addEventListener("pointerdown", (event) => pressed.push(event.timeStamp), true);
new MutationObserver((records) => {
  for (const {target, attributeName, oldValue} of records) {
    if (target.getAttribute(attributeName) === oldValue) continue;
    const times = painted[attributeName.slice("data-".length)];
    scheduler.postTask(() => times.push(performance.now()), {priority: "user-blocking"});
  }
}).observe(document, {
  subtree: true, attributeOldValue: true, attributeFilter: ["data-slice", "data-version"],
});
"""
# One notch of the wheel as soon as the slice before it has been painted.
SCROLL = """async ([notches, deltaY]) => {
  const viewport = document.querySelector(".viewport");
  const start = performance.now();
  for (let notch = 0; notch < notches; notch++) {
    const before = viewport.dataset.slice;
    viewport.dispatchEvent(new WheelEvent("wheel", {deltaY, cancelable: true}));
    while (viewport.dataset.slice === before) await new Promise(requestAnimationFrame);
  }
  return 1000 * notches / (performance.now() - start);
}"""


def open_editor(browser, node, series_uid):
    """With a new profile, so nothing is cached."""
    headers = {"Authorization": f"Bearer {node.token()}"}
    page = browser.new_page(viewport={"width": 1920, "height": 1080}, extra_http_headers=headers)
    page.add_init_script(RECORDER)
    with page.expect_request_finished(lambda request: "/overview" in request.url):
        editor = EditorPage(page, f"{node.url}/#/series/{series_uid}")
    return editor


def click_to_paint_ms(editor, z_mm, slices):
    page, pauses = editor.page, random.Random(0)
    for organ, z, start, boundary in slices:
        editor.select(organ)
        editor.go_to(min(range(len(z_mm)), key=lambda index: abs(z_mm[index] - z)))
        place = editor.on_screen(furthest(boundary, start))
        count = page.evaluate("painted.version.length")
        page.mouse.move(*place)
        # Moves are delivered in step with the frames, and a hand presses at any time between two.
        time.sleep(0.05 + pauses.random() / 60)
        page.mouse.down()
        # Idle meanwhile: asking the page anything would compete with the click for two cores.
        time.sleep(0.1)
        page.mouse.up()
        page.wait_for_function(f"() => painted.version.length > {count}")
        yield page.evaluate("painted.version.at(-1) - pressed.at(-1)")


def main():
    parotids = [one for one in slices_to_edit() if one[0].startswith("Parotid")]
    with served_ct() as (node, series_uid), chromium(find_program("chromium")) as browser:
        first_ms, rates = [], []
        for _ in range(3):
            editor = open_editor(browser, node, series_uid)
            first_ms.append(editor.page.evaluate("painted.slice[0]"))
            editor.go_to(0)
            z_mm = editor.page.request.get(f"{node.url}/api/v1/series/{series_uid}").json()["z_mm"]
            rates.append(editor.page.evaluate(SCROLL, [len(z_mm) - 1, -100]))
            editor.page.close()
        clicks = list(click_to_paint_ms(open_editor(browser, node, series_uid), z_mm, parotids))
    print_table(
        ("", "Runs", "Median", "Worst"),
        [
            ("Click to painted contour, ms", len(clicks), statistics.median(clicks), max(clicks)),
            ("Address to first slice, ms", 3, statistics.median(first_ms), max(first_ms)),
            ("Scrolling, slices a second", 3, statistics.median(rates), min(rates)),
        ],
    )


if __name__ == "__main__":
    main()
