"""Where the user's key and headers go."""

import pytest

import frontend
from kernel._providers import address, is_foreign
from kernel.door import Model
from kernel.errors import RunError, SettingsError
from tests.support.server import Server, Status


@pytest.fixture(autouse=True)
def secrets(dummy_keys, monkeypatch, tmp_path):
    for vendor in "ANTHROPIC", "OPENAI":
        for name in "API_KEY", "AUTH_TOKEN", "ADMIN_KEY", "ORG_ID", "PROJECT_ID":
            monkeypatch.setenv(f"{vendor}_{name}", f"secret-{name}")
        monkeypatch.setenv(f"{vendor}_CUSTOM_HEADERS", "X-Gate: secret-gate\nUser-Agent: secret-ua")
    (tmp_path / "netrc").write_text("default login secret password secret")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("SPARE", "spare")


def agent(provider, url, more=""):
    settings = f'provider: "{provider}", model: "m", endpoint: "{url}", {more}'
    return frontend.compile(f"let main : !string -> !string = agent {{ {settings} }}")


def leaked(request):
    return {value for value in request.headers.values() if "secret" in value}


async def test_another_endpoint_gets_only_what_its_agent_names(provider, server, monkeypatch):
    monkeypatch.setenv(
        f"{provider.upper()}_CUSTOM_HEADERS", "Authorization: secret\nX-Gate: secret"
    )
    server.respond = lambda request: "ok"
    await agent(provider, server.url).call("hi")
    await agent(provider, server.url, 'api_key_env: "SPARE"').call("hi")
    assert [leaked(request) for request in server.requests] == [set(), set()]
    assert [r.headers["authorization"] for r in server.requests] == ["Bearer none", "Bearer spare"]


async def test_each_run_decides_anew_whether_the_user_chose_the_endpoint(
    provider, server, monkeypatch
):
    server.respond = lambda request: "ok"
    program, variable = agent(provider, server.url), f"{provider.upper()}_BASE_URL"
    await program.call("hi", endpoint=f"{server.url}/v1/")
    await program.call("hi")
    monkeypatch.setenv(variable, server.url)
    await program.call("hi")
    monkeypatch.setenv(variable, f"{server.url}/other")
    await program.call("hi")
    sent = {"Bearer secret-API_KEY", "secret-gate", "secret-ua"}
    sent |= {"secret-ORG_ID", "secret-PROJECT_ID"} if provider == "openai" else set()
    assert [leaked(request) for request in server.requests] == [sent, set(), sent, set()]


@pytest.mark.parametrize(
    ("url", "is_own"),
    [
        ("HTTPS://API.openai.com:443/", True),
        ("https://eu.api.openai.com/v1", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com.example/v1", False),
        ("https://api.anthropic.com", False),
        ("http://Gate.example:80/mine/chat/completions", True),
        ("http://gate.example/theirs", False),
        ("http://gate.example:81/mine", False),
    ],
)
def test_an_endpoint_is_known_in_any_spelling(url, is_own):
    foreign = is_foreign("openai", url, "http://gate.example/mine")
    assert bool(address(Model("openai", "m", url, is_foreign=foreign)).key) == is_own


async def test_a_redirect_takes_nothing_to_another_origin(ask, provider, server):
    path = "/v1/messages" if provider == "anthropic" else "/v1/chat/completions"
    with Server("ok") as other:
        moves = iter([server.url, other.url])
        server.respond = lambda request: Status(307, headers={"location": next(moves) + path})
        assert (await ask()).text == "ok"
    assert leaked(server.requests[0]) == leaked(server.requests[1]) != set()
    assert leaked(other.requests[0]) == set()


async def test_no_cookie_or_header_of_one_run_reaches_the_next(provider, server, monkeypatch):
    server.respond = lambda request: Status(401, headers={"set-cookie": "user=1; Path=/"})
    for user in "112":
        monkeypatch.setenv(f"{provider.upper()}_CUSTOM_HEADERS", f"X-User: {user}")
        with pytest.raises(RunError, match=r"went wrong$"):
            await agent(provider, server.url).call("hi", endpoint=server.url)
    assert [request.headers["x-user"] for request in server.requests] == [*"112"]
    assert not any("cookie" in request.headers for request in server.requests)


async def test_a_key_in_a_custom_header_is_not_quoted_back(ask, provider, server, monkeypatch):
    monkeypatch.setenv(f"{provider.upper()}_CUSTOM_HEADERS", "X-Gate-Key: open-sesame")
    server.respond = lambda request: Status(401, "open-sesame has expired")
    with pytest.raises(RunError, match=r"\[key\] has expired"):
        await ask()


@pytest.mark.parametrize(
    ("variable", "text"),
    [
        ("OPENAI_CUSTOM_HEADERS", "X-Key: sesame\rX-User: 1"),
        ("OPENAI_CUSTOM_HEADERS", "Bearer sesame:1"),
        ("OPENAI_CUSTOM_HEADERS", "X-Key: “sesame”"),
        ("OPENAI_ORG_ID", "sesame\n1"),
    ],
)
async def test_a_header_that_cannot_be_sent_is_refused_unquoted(
    server, monkeypatch, variable, text
):
    monkeypatch.setenv(variable, text)
    with pytest.raises(SettingsError, match=f"{variable} holds a character") as raised:
        await agent("openai", server.url).call("hi", endpoint=server.url)
    assert "sesame" not in str(raised.value)


async def test_a_401_from_another_endpoint_names_the_remedy(provider, server):
    server.respond = lambda request: Status(401, "no entry " * 500)
    with pytest.raises(RunError, match=r"answered 401: no entry .*api_key_env"):
        await agent(provider, server.url).call("hi")
