"""Headless Chromium, which reaches no host but loopback."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

_NAMES = ("chromium", "chromium-browser", "google-chrome")


@pytest.fixture(scope="module", name="browser")
def chromium():
    names = [os.environ["CONCEPTLIGHT_BROWSER"]] if "CONCEPTLIGHT_BROWSER" in os.environ else _NAMES
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("No Chromium on the PATH or in CONCEPTLIGHT_BROWSER")
    offline = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=offline)
