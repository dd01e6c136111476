"""Where a model's requests go, and with what key and headers."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import lru_cache
from urllib.parse import urlsplit

import attrs

from ..door import Model
from ..errors import SettingsError
from .habits import Habits, habits

DEFAULT_MODEL = "claude-sonnet-5-6"
DEFAULT_LENGTH = Model().max_tokens

_DEFAULT_URLS = {"anthropic": "https://api.anthropic.com", "openai": "https://api.openai.com/v1"}
_KEY_VARIABLES = {
    "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    "openai": ("OPENAI_API_KEY",),
}
_OPENAI_HEADERS = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}


@attrs.frozen
class Address:
    """All that a client tells a server of its user. Runs share a client only if this is equal."""

    provider: str  # also the name of its SDK
    url: str  # which the protocol's paths follow
    key: str = attrs.field(repr=False)
    headers: tuple[tuple[str, str], ...] = attrs.field(repr=False)
    is_foreign: bool  # only a program chose it, so it gets only what its agent names
    client: Callable[[], object] | None = None  # makes the user's own, which knows all the above

    @property
    def client_name(self) -> str:
        return self.url if self.client else f"a client for {self.url}"


def address(model: Model) -> Address:
    """Resolve `model` against the environment, or raise `SettingsError`."""
    provider = model.provider
    if provider not in _DEFAULT_URLS:
        raise SettingsError(f"unknown provider {provider!r}: use anthropic, openai or random")
    if provider == "openai" and not model.model:
        raise SettingsError("the openai provider has no default model: name one with --model")
    url = endpoint_of(model)
    if model.client is not None:
        if model.endpoint or model.api_key_env:
            raise SettingsError("a client has its own URL and key: drop endpoint and api_key_env")
        return Address(provider, url, "", (), False, model.client)
    # The environment is read here and not in lowering, whose result outlives a run.
    foreign = model.is_foreign and not _is_providers_own(provider, url)
    if model.api_key_env is not None:
        key = read_key(model.api_key_env)
    elif foreign:
        key = ""
    else:
        variables = _KEY_VARIABLES[provider]
        given = [name for name in variables if os.environ.get(name, "").strip()]
        if not given and not model.endpoint:
            raise SettingsError(
                f"no key for the {provider} provider: set {variables[0]}, "
                "give --endpoint for a local server, or give --script for scripted replies"
            )
        key = read_key(given[0]) if given else ""
    return Address(provider, url, key, () if foreign else _headers(provider), foreign)


def endpoint_of(model: Model) -> str:
    """The URL that a model's requests go to, in one spelling. A made-up model has none."""
    if (provider := model.provider) not in _DEFAULT_URLS:
        return ""
    if model.client is not None:
        return f"the client {model.client}"  # its URL is unknown until it is built
    given = model.endpoint or os.environ.get(f"{provider.upper()}_BASE_URL")
    return base_url(provider, (given or _DEFAULT_URLS[provider]).strip())


def habits_of(model: Model) -> Habits:
    return habits(model.provider, endpoint_of(model), model.model or DEFAULT_MODEL)


def with_room(model: Model) -> Model:
    """The model, with a default `max_tokens` that leaves room for the thinking asked of it."""
    if model.is_length_given or model.max_tokens != DEFAULT_LENGTH or not (room := _room(model)):
        return model
    return attrs.evolve(model, max_tokens=DEFAULT_LENGTH + room)


def is_length_given(model: Model) -> bool:
    """Whether the user chose `max_tokens`. A budget may already have made room in the default."""
    return model.is_length_given or model.max_tokens - DEFAULT_LENGTH not in (0, _room(model))


def _room(model: Model) -> int:
    for_effort = habits_of(model).thinking_room.get(model.effort, 0) if model.effort else 0
    return max(for_effort, model.thinking_budget or 0)


def is_foreign(provider: str, named: str | None, given: str | None) -> bool:
    """Whether the endpoint that a program has `named` is another than the user has `given`."""
    return bool(named) and not _is_same(provider, named or "", given or "")


def _is_providers_own(provider: str, url: str) -> bool:
    own = _DEFAULT_URLS[provider], os.environ.get(f"{provider.upper()}_BASE_URL", "")
    return habits(provider, url, "").is_vendor or any(
        _is_same(provider, url, other) for other in own
    )


def _is_same(provider: str, *urls: str) -> bool:
    """Whether these spell one endpoint. The path counts, as one host may serve many owners."""
    try:
        parts = [urlsplit(base_url(provider, url.strip())) for url in urls]
    except SettingsError:
        return False
    usual = {"http": 80, "https": 443}
    return len({(p.scheme, p.hostname, p.port or usual[p.scheme], p.path) for p in parts}) == 1


def _headers(provider: str) -> tuple[tuple[str, str], ...]:
    """The headers that the environment sets for a provider, as its SDK reads them."""
    named = _OPENAI_HEADERS.items() if provider == "openai" else ()
    given = [(each, f"{name}:{os.environ[each]}") for name, each in named if each in os.environ]
    custom = f"{provider.upper()}_CUSTOM_HEADERS"
    given += [(custom, line) for line in os.environ.get(custom, "").split("\n") if ":" in line]
    return tuple(_header(variable, line) for variable, line in given)


def _header(variable: str, line: str) -> tuple[str, str]:
    """h11 would refuse a bad one too, but its error quotes the header, which may hold a key."""
    name, value = map(str.strip, line.split(":", 1))
    if not (re.fullmatch(r"[-\w!#$%&'*+.^`|~]+", name, re.A) and re.fullmatch(r"[\t -~]*", value)):
        raise SettingsError(f"{variable} holds a character that no header can have: set it anew")
    return name, value


def read_key(variable: str) -> str:
    """Return the key in an environment variable, or raise `SettingsError`."""
    if not (variable.isascii() and variable.isidentifier()):  # it may be the key itself
        raise SettingsError("api_key_env takes the name of an environment variable, not a key")
    if not (key := os.environ.get(variable, "").strip()):
        raise SettingsError(f"api_key_env names {variable}, which is not set")
    if not re.fullmatch(r"[!-~]*", key):
        raise SettingsError(f"{variable} holds a space or a character that no key has: set it anew")
    return key


@lru_cache(64)
def base_url(provider: str, endpoint: str) -> str:
    if re.search(r"[@?#]", endpoint):  # The error omits the URL, which may hold a secret.
        raise SettingsError(
            "an endpoint takes no user, query or fragment: put its key in "
            f"{provider.upper()}_API_KEY, or in a variable that the agent names with api_key_env"
        )
    try:
        parts = urlsplit(endpoint)
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid or " " in endpoint or not endpoint.isprintable():
        raise SettingsError(
            f"the endpoint {endpoint!r} is not an HTTP address: write it like http://localhost:8080"
        )
    path = parts.path.rstrip("/")
    if provider == "anthropic":
        path = re.sub(r"/v1(/messages)?$", "", path)
    elif path.endswith(("/chat/completions", "/responses")):
        path = path.removesuffix("/chat/completions").removesuffix("/responses")
    elif not path:
        path = "/v1"
    return f"{parts.scheme}://{parts.netloc}{path}"
