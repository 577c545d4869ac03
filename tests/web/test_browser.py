"""The pages in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from support.clusters.gateway import HTML_PAYLOAD, start_blocked_job

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
CHROMIUM_OPTIONS = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=CHROMIUM_OPTIONS)


@pytest.fixture
def page(browser, gateway):
    """A tab that fails the test on any error, CSP violation, dialog or external request."""
    errors = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda r: r.url.startswith(gateway.url) or errors.append(r.url))
        yield page
    assert errors == []


def tab_to(page, text):
    for _ in range(60):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent.trim()") == text:
            return
    pytest.fail(f"The Tab key never reaches {text}")


def follow_link(page, text):
    tab_to(page, text)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def test_job_page_refreshes_without_losing_focus(page, gateway, remote_path, tmp_path):
    gateway.put_file(f"{remote_path}/in", b"line\n")
    mapper_script = (
        "echo reporter:status:holding on >&2; "
        f"until [ -e {tmp_path}/go ]; do echo waiting >&2; sleep 0.2; done; cat"
    )
    args = (
        "-input",
        f"{remote_path}/in",
        "-output",
        f"{remote_path}/out",
        "-mapper",
        f"sh -c '{mapper_script}'",
    )
    with start_blocked_job(gateway.cluster, *args) as url:
        page.goto(url)
        page.evaluate("window.neverReloaded = true")
        expect(page.locator("#running")).to_contain_text("holding on")
        expect(page.locator("#timeline rect.map.running")).to_have_count(1)
        tab_to(page, "0 of 1 task done")
        (tmp_path / "go").touch()
        expect(page.locator("h1")).to_contain_text("Succeeded")
    expect(page.locator(":focus")).to_have_text("1 of 1 task done")
    expect(page.locator("#counters")).to_contain_text("Map input records")
    expect(page.locator("#running")).to_have_count(0)
    expect(page.locator("#pause")).to_be_hidden()
    assert page.evaluate("window.neverReloaded")


def test_failure_is_in_viewport_and_retry_is_on_timeline(page, failed_job):
    page.goto(failed_job)
    expect(page.locator("h1")).to_contain_text(HTML_PAYLOAD)
    expect(page.locator("#cause pre")).to_be_in_viewport(ratio=1)
    expect(page.locator("#timeline rect.failed")).to_have_count(2)
    page.locator("#timeline rect.retry").click()
    expect(page.locator("#stderr")).to_contain_text(f"ValueError: {HTML_PAYLOAD}")


def test_preview_is_reachable_by_keyboard(page, gateway, remote_path):
    gateway.put_file(f"{remote_path}/{HTML_PAYLOAD}", HTML_PAYLOAD.encode())
    page.goto(gateway.sign_in_link)
    assert "key=" not in page.url
    follow_link(page, "Files")
    page.get_by_label("Go to").fill(remote_path)
    follow_link(page, "Open")
    follow_link(page, HTML_PAYLOAD)
    expect(page.locator("#preview pre")).to_have_text(HTML_PAYLOAD)
    expect(page.locator("#blocks")).to_contain_text("datanode-1")


def test_both_themes_fit_mobile_viewport(page, gateway, skewed_job):
    page.goto(gateway.sign_in_link)
    page.set_viewport_size({"width": 390, "height": 800})
    backgrounds = set()
    others = ("/jobtracker.jsp", "/machines.jsp", "/dfshealth.html", "/explorer.html")
    for theme in ("light", "dark"):
        page.emulate_media(color_scheme=theme)
        for url in (skewed_job, *(gateway.url + path for path in others)):
            page.goto(url)
            assert page.evaluate("document.documentElement.scrollWidth") <= 390, url
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2
