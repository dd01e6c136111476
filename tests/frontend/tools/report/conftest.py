import sys

import pytest

from tests.frontend.tools.report.browser import CHROMIUM, open_browser


@pytest.fixture(scope="session")
def chromium(pytestconfig, tmp_path_factory):
    if CHROMIUM is None:
        reason = "skipping the browser tests: chromium is not on the PATH"
        with pytestconfig.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
            print(f"\n{reason}", file=sys.stderr)  # pytest shows a skip's reason only with -rs
        pytest.skip(reason)
    with open_browser(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.fixture
def page(chromium):
    chromium.prefer("light")
    chromium.resize(1440, 900)
    yield chromium
    assert chromium.complaints == []


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
