import subprocess
import sys

import pytest

from kernel._providers import refuses_temperature, require
from kernel._providers.address import address
from kernel.door import Model
from kernel.errors import SettingsError


def test_a_missing_key_names_the_three_ways_on(provider, monkeypatch):
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", " ")
    with pytest.raises(SettingsError, match=f"{provider.upper()}_API_KEY.*--endpoint.*--script"):
        require(Model(provider, "m"))


@pytest.mark.parametrize(
    ("model", "remedy"),
    [
        (Model("antropic"), "use anthropic, openai"),
        (Model("openai"), "--model"),
        (Model(endpoint="localhost:8080"), "like http://"),
        (Model(endpoint="http://localhost:port"), "like http://"),
        (Model(endpoint="http://[::1"), "like http://"),
        (Model(endpoint="http://me:secret@localhost"), "^(?!.*secret).*ANTHROPIC_API_KEY"),
        (Model(effort="huge"), "low, medium"),
        (Model(model="claude-haiku-4-5", thinking_budget=100), "at least 1024"),
        (
            Model(model="claude-haiku-4-5", thinking_budget=4096, max_tokens=4096),
            "less than max_tokens",
        ),
    ],
)
def test_bad_settings_are_refused_with_a_remedy(model, remedy):
    with pytest.raises(SettingsError, match=remedy):
        require(model)


def test_a_pasted_key_loses_its_line_end_and_a_mangled_one_is_refused(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-dummy\r\n")
    assert address(Model()).key == "sk-dummy"
    monkeypatch.setenv("ANTHROPIC_API_KEY", "\u201csk-dummy\u201d")
    with pytest.raises(SettingsError, match=r"^(?!.*dummy)ANTHROPIC_API_KEY"):
        require(Model())


@pytest.mark.parametrize("tail", ["", "/", "/v1", "/v1/ ", "PATH"])
def test_endpoints_work_as_they_are_typed(provider, tail):
    path, base = {"anthropic": ("/v1/messages", ""), "openai": ("/v1/chat/completions", "/v1")}[
        provider
    ]
    model = Model(provider, "m", "http://localhost:1" + tail.replace("PATH", path))
    assert address(model).url == "http://localhost:1" + base


def test_only_anthropic_refuses_temperature():
    assert "effort" in refuses_temperature(Model())
    assert refuses_temperature(Model("openai")) is None


def test_checking_settings_imports_no_sdk():
    code = """if True:
        import sys
        from kernel._providers import require
        from kernel.door import Model
        require(Model()), require(Model("openai", "m"))
        print(sorted({"anthropic", "openai", "httpx2"} & set(sys.modules)))
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
