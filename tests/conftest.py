import io
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from diachro_fast import Dater
from diachro_fast.__main__ import run_program

SHARED = Path(__file__).resolve().parents[2] / "shared"
EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
QUIET_CHROMIUM = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the real data in ../shared is absent")
    return SHARED


@pytest.fixture(scope="session")
def dater():
    return Dater.load()


@pytest.fixture(scope="session")
def gazette():
    """A synthetic text of about 1820."""
    return (EXAMPLES / "synthetic-gazette.txt").read_text("utf-8")


@pytest.fixture(scope="session")
def evening_paper():
    """A synthetic text of about 1936."""
    return (EXAMPLES / "synthetic-evening-paper.txt").read_text("utf-8")


@pytest.fixture
def run_command(monkeypatch, capfd, tmp_path):
    """Return a function that runs `diachro-fast` in this process, with `tmp_path` as its directory.

    It takes a command line, which is split at spaces, then any further arguments, which are not:
    `run_command("date --threads 2", path)`. It returns a `subprocess.CompletedProcess`. `stdin` is
    the bytes of standard input, and `config` a `PipelineConfig`.
    """
    monkeypatch.chdir(tmp_path)

    def run(command_line, *arguments, stdin=None, config=None):
        if stdin is not None:
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        argv = [*command_line.split(), *map(str, arguments)]
        capfd.readouterr()
        exit_code = run_program(argv, config)
        return subprocess.CompletedProcess(argv, exit_code, *capfd.readouterr())

    return run


@pytest.fixture(scope="session")
def markup():
    """HTML to inject in a text, an id or a file name. `open_page` fails if it was not escaped."""
    return "\"'><img data-injected src=x onerror=console.error(1)><b data-injected>&amp;{{7*7}}"


@pytest.fixture(scope="module")
def chromium():
    """Module-scoped, since Playwright's event loop would interfere with later tests."""
    executable = shutil.which("chromium")
    if executable is None:
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=QUIET_CHROMIUM)


@pytest.fixture
def open_page(chromium):
    """Return a function that opens a file offline, and returns Playwright's page.

    The test fails if the page requests another resource, logs an error, is wider than its
    window, or has an element made from `markup`.
    """
    context, errors = chromium.new_context(offline=True), []

    def open_file(path, width=1200):
        page, address = context.new_page(), path.resolve().as_uri()
        page.set_viewport_size({"width": width, "height": 900})
        page.on("request", lambda event: event.is_navigation_request() or errors.append(event.url))
        page.on("console", lambda event: event.type == "error" and errors.append(event.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.goto(address)
        assert errors == [] and page.url.startswith("file:")
        assert page.locator("[data-injected]").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page

    yield open_file
    context.close()
    assert errors == []
