"""What a server's error means: its cause, and whether to send the request again."""

from __future__ import annotations

import json
import re
import ssl
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal

import attrs
import trio

from .._types import Json
from .habits import saying

_PASSING_STATUSES = (408, 409)
_EXCESSES = "overflow", "too_large", "images", "stale"
_WAIT = re.compile(
    r"""(?:(?:try\ again|retry)\ (?:in|after)|retry[_-]?(?:delay|after)(?:_seconds)?"?:
    |\bwait(?:\ for)?(?=\ [\d.]{1,12}\ ?(?:ms|[hms]|(?:milli)?sec\w*|min\w*|hours?)\b))\s*"?
    ((?:\d{1,9}(?:\.\d+)?\ ?(?:milli|ms|[hms])?[a-z]*){1,3})""",
    re.I | re.X,
)
_WAIT_MS = re.compile(r'retry[_-]?after[_-]?ms"?:\s*"?(\d{1,9})')
_SECONDS = {"": 1, "s": 1, "ms": 0.001, "milli": 0.001, "m": 60, "h": 3600}


@attrs.define(auto_exc=True)
class Failure(Exception):
    """A request failed. Unless its `kind` says otherwise, it is tried `attempts` times in all."""

    message: str
    attempts: int = 6
    kind: Literal[
        "other",
        "throttled",  # to be sent again until the timeout, at the pace of all who share the limit
        "refused",  # the server will not take this form of the request
        "misfit",  # the server found the model's reply malformed, so the model must hear of it
    ] = "other"
    retry_after: float = 0
    cost: Literal["unsent", "free"] | None = None  # if it is known to have cost nothing
    said: str = ""  # for "refused", the whole error; for "misfit", the model's reply
    status: int = 200


def classify(url: str, status: int, headers: Mapping[str, str], body: Json) -> Failure:
    """Judge an error. One that is an event of a stream has the status 200."""
    error = _unwrapped(body)
    whole = body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)
    names = " ".join(str(error.get(field, "")) for field in ("type", "code", "status"))
    if status == 200:
        codes = (str(error.get(field)) for field in ("code", "status_code", "status"))
        status = next((int(code) for code in codes if re.fullmatch("[45][0-9][0-9]", code)), 200)
    message = f"{url} answered {'an error' if status == 200 else status}: {_cause(error)}"
    if saying("not_json").search(names):
        return Failure(_cause(error), kind="misfit", said=str(error.get("failed_generation") or ""))
    if status == 413:  # a proxy's page may be in any words
        whole = f"request too large: {whole}"
    is_excess = status != 429 and any(saying(each).search(whole[:10_000]) for each in _EXCESSES)
    if is_excess or saying("blind").search(whole):  # llama.cpp gives these the status 500
        return Failure(message, 1, "refused", said=whole)
    should_retry = headers.get("x-should-retry")
    if should_retry != "false" and not saying("hopeless").search(whole):
        wait = _retry_after(headers) or _wait_in(whole)
        if status == 429 or (status == 200 and saying("throttled").search(names)):
            return Failure(message, kind="throttled", retry_after=wait)
        is_passing = status == 200 and (not names.strip() or saying("passing").search(names))
        if is_passing or status in _PASSING_STATUSES or status >= 500 or should_retry == "true":
            return Failure(message, retry_after=wait)
    if status in (200, 400, 404, 422):  # 404 is for a model that only another API serves
        return Failure(message, 1, "refused", said=whole)
    return Failure(message, 1)


def unreachable(url: str, error: BaseException) -> Failure:
    """Judge a request that could not be sent."""
    cause = root_cause(error)
    if any(isinstance(each, ssl.SSLCertVerificationError) for each in _causes(error)):
        hint = "to trust your company's authority, name its file in SSL_CERT_FILE"
        return Failure(f"cannot trust the certificate of {url}: {cause} ({hint})", 1, cost="unsent")
    is_down = any(isinstance(each, ConnectionRefusedError) for each in _causes(error))
    guess = "; is the server running?" if is_down else ":"
    return Failure(f"cannot reach {url}{guess} {cause}", 4, cost="unsent")


def root_cause(error: BaseException) -> str:
    """The words of the deepest cause that has any. Those that wrap it often have none."""
    words = [str(each) for each in _causes(error) if not isinstance(each, trio.Cancelled)]
    return next(filter(None, reversed(words)), type(error.__cause__ or error).__name__)


def _causes(error: BaseException | None) -> list[BaseException]:
    chain: list[BaseException] = []
    while error is not None and error not in chain:
        chain.append(error)
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        else:
            error = error.__cause__ or error.__context__
    return chain


def _unwrapped(body: Json) -> dict[str, Json]:
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict) and isinstance(body.get("error"), dict):
        body = body["error"]
    return body if isinstance(body, dict) else {"message": body}


def _cause(error: dict[str, Json]) -> str:
    """The error's own words. A gateway's are followed by those of the server behind it."""
    metadata = error.get("metadata")
    upstream = metadata.get("raw") if isinstance(metadata, dict) else None
    if isinstance(upstream, str):
        with suppress(ValueError, RecursionError):
            upstream = _unwrapped(json.loads(upstream)).get("message") or upstream
    parts = [*map(error.get, ("error", "message", "detail")), upstream]
    words = [part if isinstance(part, str) else json.dumps(part) for part in parts if part]
    if not words and any(error.values()):
        return json.dumps(error)
    return ": ".join(dict.fromkeys(words)) or "it gave no reason"


def _retry_after(headers: Mapping[str, str]) -> float:
    from email.utils import parsedate_to_datetime

    for name, unit in ("retry-after-ms", 0.001), ("retry-after", 1):
        if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(headers.get("retry-after", ""))
        return max(0, date.timestamp() - time.time())
    return 0


def _wait_in(body: str) -> float:
    """The longest wait that a body asks for: "try again in 1m2.5s", or `"retryDelay": "20s"`."""
    body = body[:10_000].lower()
    waits = [
        sum(float(count) * _SECONDS[unit] for count, unit in parts)
        for wait in _WAIT.findall(body)
        if (parts := re.findall(r"([0-9]+(?:\.[0-9]+)?) ?(milli|ms|[hms]|)", wait))
    ]
    return max([*waits, *(int(count) / 1000 for count in _WAIT_MS.findall(body))], default=0)
