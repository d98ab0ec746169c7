import shutil
from contextlib import contextmanager


@contextmanager
def opened(path, need):
    """The page in Chromium. It must fit the window, fetch nothing and log no error."""
    from playwright.sync_api import sync_playwright

    need(shutil.which("chromium"), "Chromium")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        trouble = []
        page.on("console", lambda message: trouble.append(message.text))
        page.on("request", lambda sent: sent.url.startswith("file:") or trouble.append(sent.url))
        page.goto(path.as_uri())
        assert page.evaluate("document.body.scrollWidth <= innerWidth")
        yield page
        assert not trouble
