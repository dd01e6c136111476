"""Where a conversation is kept, and how messages name it."""

from __future__ import annotations

import os
import re
import shlex
from urllib.parse import unquote

import attrs

from .._doors import application_of
from ..errors import SettingsError
from ._schema import SESSION

_ID = re.compile(r"[^\x00-\x1f\x7f-\x9f\ud800-\udfff]{1,256}")
_MEANT_FOR_A_SERVER = re.compile(r"\s*([\w+]+://|postgres(ql)?:)|.*\bpassword\s*=", re.I | re.S)
# With any other `@`, libpq would take a part of the password for a host, and quote it in errors.
_URL = re.compile(r"(postgres(?:ql)?://)(?:([^:@/?]*)(?::[^@/]*)?(@))?([^@?]*)(?:\?([^@]*))?")
_BAD_URL = (
    "a store is a file, or a URL such as postgresql://user:password@host/database. "
    "Percent-encode any @, /, %, & or space in the password"
)


def is_url(store: str | os.PathLike[str]) -> bool:
    return _MEANT_FOR_A_SERVER.match(os.fspath(store)) is not None


def _without_password(url: str) -> str:
    """Raises `SettingsError` for a URL in which the password cannot be told from the rest."""
    try:
        from psycopg import ProgrammingError, conninfo
    except ImportError:
        message = "a store in PostgreSQL needs psycopg: pip install 'plumb-kernel[postgres]'"
        raise SettingsError(message) from None
    try:
        parts, keys = _URL.fullmatch(url), conninfo.conninfo_to_dict(url)
    except (ProgrammingError, UnicodeError):  # its message quotes the URL
        parts = None
    if parts is None:
        raise SettingsError(_BAD_URL)
    secrets = [key for key in keys if re.search("password|secret", key)]
    *start, query = parts.groups("")
    kept = "&".join(pair for pair in query.split("&") if unquote(pair).split("=")[0] not in secrets)
    return "".join(start) + (kept and f"?{kept}")


def _text(store: str | os.PathLike[str]) -> str:
    return os.fspath(store)


@attrs.frozen
class Address:
    """A store of conversations, and the id of one. A file may also hold one that has no id."""

    store: str = attrs.field(converter=_text, repr=False)
    id: str | None = attrs.field(default=None)
    store_name: str = attrs.field(init=False)

    @id.validator
    def _check_id(self, _: object, id: object) -> None:
        if id is not None and not (isinstance(id, str) and _ID.fullmatch(id)):
            raise SettingsError(
                "a conversation's id is a string of 1 to 256 characters, with no control "
                f"character, not {id!r:.60}"
            )

    @store_name.default
    def _name_the_store(self) -> str:
        return _without_password(self.store) if is_url(self.store) else self.store

    def __str__(self) -> str:
        return self.store_name if self.id is None else f"{self.id!r} in {self.store_name}"

    @property
    def arguments(self) -> str:
        """What names it on the command line."""
        return shlex.join([self.store_name, *(("--id", self.id) if self.id else ())])

    def absolute(self) -> Address:
        return self if is_url(self.store) else Address(os.path.abspath(self.store), self.id)

    def may_exist(self) -> bool:
        store = self.store
        return is_url(store) or (os.path.exists(store) and os.path.getsize(store) > 0)

    def seems_usable(self) -> bool:
        """A glance, which takes no lock and asks no server. A turn finds any other fault."""
        return self.id is not None if is_url(self.store) else application_of(self.store) == SESSION
