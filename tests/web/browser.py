"""Driving the editor as a person does: by what is on the screen."""

import re
from contextlib import contextmanager
from io import BytesIO

import numpy as np
from PIL import Image
from playwright.sync_api import expect, sync_playwright


@contextmanager
def chromium(path):
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=path, args=flags)


class EditorPage:
    def __init__(self, page, address=None):
        self.page = page
        self.viewport = page.locator(".viewport")
        if address:
            page.goto(address)
        self.wait_for("slice", re.compile(r"\d"))

    def wait_for(self, name, value):
        """Until the painted `slice`, or the painted `version` of the contours, is `value`."""
        expect(self.viewport).to_have_attribute(f"data-{name}", value)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def select(self, structure):
        self.page.locator("button.pick", has_text=structure).click()

    def frame(self):
        self.page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")

    def go_to(self, index):
        self.frame()
        steps = index - int(self.viewport.get_attribute("data-slice"))
        for _ in range(abs(steps)):
            self.page.keyboard.press("ArrowUp" if steps > 0 else "ArrowDown")
        self.wait_for("slice", str(index))

    @property
    def centre(self):
        box = self.viewport.bounding_box()
        return np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2]).round()

    def on_screen(self, xy_mm):
        """Where a patient's point is, worked out from the pointer's readout at two places."""
        self.frame()
        places = [self.centre - 100, self.centre + 100]
        first, second = (self._readout(place) for place in places)
        return (places[0] + (np.array(xy_mm) - first) * 200 / (second - first)).round()

    def _readout(self, place):
        self.page.mouse.move(*place)
        text = self.page.locator(".corner.bottom.right").text_content()
        return np.array(re.search(r"x (\S+) +y (\S+) mm", text).groups(), dtype=float)

    @contextmanager
    def changing(self):
        """Ends once a change made in the block has been painted and saved."""
        before = self.viewport.get_attribute("data-version")
        yield
        expect(self.viewport).not_to_have_attribute("data-version", before)
        expect(self.page.get_by_text("All changes saved")).to_be_visible()

    def click(self, xy_mm):
        place = self.on_screen(xy_mm)
        with self.changing():
            self.page.mouse.click(*place)

    def press(self, keys):
        with self.changing():
            self.page.keyboard.press(keys)

    def drag(self, start, end, button="left"):
        self.page.mouse.move(*start)
        self.page.mouse.down(button=button)
        self.page.mouse.move(*end, steps=6)
        self.page.mouse.up(button=button)

    def pixels_at(self, xy_mm, reach=2):
        """The screen's colours round a patient's point, as rows of red, green and blue."""
        x, y = self.on_screen(xy_mm) - reach
        clip = {"x": x, "y": y, "width": 2 * reach + 1, "height": 2 * reach + 1}
        picture = Image.open(BytesIO(self.page.screenshot(clip=clip))).convert("RGB")
        return np.asarray(picture, dtype=int).reshape(-1, 3)

    def shows(self, color, xy_mm, reach=2):
        return bool((np.abs(self.pixels_at(xy_mm, reach) - color).max(axis=1) < 40).any())

    def confirm(self, action):
        self.page.get_by_role("dialog").get_by_role("button", name=action, exact=True).click()

    def accept(self):
        self.button("Accept").click()
        self.confirm("Accept")
        expect(self.page.get_by_text("Accepted by").first).to_be_visible()
        expect(self.page.get_by_role("dialog")).to_have_count(0)
