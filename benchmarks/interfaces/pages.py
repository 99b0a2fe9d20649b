"""The app's pages in Chromium, without a GPU, each in a new profile."""

from contextlib import contextmanager

from benchmarks.browser import SCROLL
from benchmarks.interfaces.floors import seconds
from tests.programs import find_program
from tests.web.browser import EditorPage, chromium

SCREEN = {"width": 1920, "height": 1080}
FRAME_S = 1 / 60
NOTCHES = 20
FETCH = """async ([url, method, body]) => {
  const answer = await fetch(url, {method, body, headers: {"Content-Type": "application/json"}});
  await (url.endsWith("/report") ? answer.text() : answer.json());
}"""
NEXT_FRAME = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


class Pages:
    def __init__(self, browser, node, api):
        self._browser, self._url, self._api = browser, node.url, api

    @contextmanager
    def _page(self):
        with self._browser.new_page(viewport=SCREEN, extra_http_headers=self._api.headers) as page:
            yield page

    def floor_s(self):
        """A blank page that makes the API's last call again."""
        api = self._api
        call = self._url + api.path, api.method, api.sent and api.sent.decode()
        with self._page() as page:
            return seconds(lambda: (page.goto(f"{self._url}/healthz"), page.evaluate(FETCH, call)))

    def rows(self, feature, given, address, ready):
        """Until the frame after the script `ready` holds. The API's last call is the page's."""
        floor_s = self.floor_s()
        with self._page() as page:

            def show():
                page.goto(f"{self._url}/{address}")
                page.wait_for_function(f"() => {ready}")
                page.evaluate(NEXT_FRAME)

            yield feature, given, seconds(show), "blank page + its main call", floor_s
            if address.startswith("#/series/"):
                page.wait_for_load_state("networkidle")
                EditorPage(page).frame()
                taken = seconds(lambda: page.evaluate(SCROLL, [NOTCHES, 100])) / NOTCHES
                yield "Scrolling, a slice", given, taken, "a frame at 60 Hz", FRAME_S

    def editor(self, given, series_uid):
        ready = "document.querySelector('.viewport')?.dataset.slice"
        yield from self.rows("Editor page", given, f"#/series/{series_uid}", ready)


@contextmanager
def pages_of(node, api):
    with chromium(find_program("chromium")) as browser:
        pages = Pages(browser, node, api)
        pages.floor_s()  # A browser's first page is slow.
        yield pages
