"""The page in headless Chromium, served by real workers."""

import pytest
from fetching import Http
from helpers import free_port, need_tool, wait_for
from selenium import webdriver

from delay_plugin.watch.access import TOKEN_VARIABLE

MARKUP = "<img src=x onerror=document.title='run'>"
PAYLOAD = b"secret-payload"
TOKEN = "a-token-that-is-long-enough"


class Page:
    def __init__(self, driver):
        self.driver = driver

    def text(self, element_id):
        return self.driver.execute_script("return document.getElementById(arguments[0]).innerText", element_id)

    def shows(self, element_id, *parts):
        wait_for(f"{parts} in #{element_id}", lambda: all(p in self.text(element_id) for p in parts), every_s=0.2)

    def enter(self, element_id, text):
        field = self.driver.find_element("id", element_id)
        wait_for(f"#{element_id}", field.is_displayed)
        field.clear()
        field.send_keys(text + "\n")


@pytest.fixture(scope="module")
def page():
    options = webdriver.ChromeOptions()
    options.binary_location = need_tool("chromium", "chromium-browser")
    # The sandbox cannot start in most containers, and this browser can reach nothing but loopback.
    for argument in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--window-size=1280,1000"):
        options.add_argument(argument)
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(need_tool("chromedriver"))) as driver:
        yield Page(driver)


def schedule(deployment):
    for number in range(40):
        deployment.send(PAYLOAD, b"other", for_="30h", input_partition=number % 2)
    deployment.send(PAYLOAD, MARKUP.encode(), id="reminder-7", for_="20d", headers=[("<b>note</b>", b"<i>\xff</i>")])
    deployment.send(PAYLOAD, MARKUP.encode(), id="refused-8", for_="<u>soon</u>")
    deployment.settle()


def test_one_workers_page_shows_the_whole_deployment_with_keys_as_text_and_no_payloads(deployment, page):
    http = Http(free_port())
    worker = deployment.start("--http", http.address)
    deployment.start(disk="b")
    wait_for("the workers to share", lambda: http.metric("owned_partitions") == 1)
    schedule(deployment)
    page.driver.get(f"http://{http.address}/")

    page.shows("totals", "41", "2 of 2")
    page.shows("targets", deployment.target, "41", "on time")
    page.shows("partitions", *(f":{process.pid}" for process in deployment.processes))
    page.shows("peak", "1 due later")
    page.shows("lateness-note", "99%")
    page.shows("letters", "bad-header", MARKUP, "refused-8", "<u>soon</u>")
    assert sum(http.json("/api/overview")["due"]["counts"]) == 40
    page.driver.find_element("id", "span-hour").click()
    page.shows("peak", "Nothing in this span", "41 due later")

    page.enter("search-text", " reminder-7 ")
    page.shows("found", MARKUP, "<b>note</b>: <i>\\xff</i>", "in 20 d")
    page.enter("search-text", "nothing")
    page.shows("found", "No waiting timer")
    page.enter("search-text", MARKUP)
    page.shows("found", "reminder-7")
    assert page.driver.find_elements("css selector", "main :is(img, b, i, u)") == []
    found = wait_for("a turn", lambda: (answer := http.get("/api/search?text=other")).status == 200 and answer.text)
    assert found.count('"other"') == 40
    assert PAYLOAD.decode() not in found + http.get("/api/overview").text + page.driver.page_source

    # A script error, a missing file and anything that the content policy blocks all show here.
    assert [entry for entry in page.driver.get_log("browser") if "429" not in entry["message"]] == []
    worker.stop()
    page.shows("problem", "does not answer")


def test_beyond_loopback_keys_ids_and_messages_appear_only_with_the_token(deployment, page):
    http = Http(free_port())
    worker = deployment.start("--http", f"0.0.0.0:{http.port}", env={TOKEN_VARIABLE: TOKEN})
    schedule(deployment)
    page.driver.get(f"http://{http.address}/")

    page.shows("letters", "bad-header")
    page.enter("token", "wrong é")
    page.shows("problem", "not the token")
    page.enter("token", TOKEN)
    page.shows("letters", MARKUP, "refused-8", "soon")
    page.enter("search-text", "reminder-7")
    page.shows("found", MARKUP)

    public = http.get("/api/overview").text + http.get("/metrics").text + http.get("/api/search?text=other").text
    assert "bad-header" in public
    assert [secret for secret in ("onerror", "refused-8", "soon", TOKEN) if secret in public + worker.output] == []
