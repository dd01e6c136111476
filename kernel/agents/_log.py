"""Posts, the log that they share, and who reads what."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence, Set
from typing import Any, Generic, TypeVar, final, overload

import attrs

T = TypeVar("T")


def name_set(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(sorted(set(names)))


def _id_set(ids: Iterable[int]) -> tuple[int, ...]:
    return tuple(sorted(set(ids)))


@final
@attrs.frozen
class Post(Generic[T]):
    """A message from `sender`, whose content is `body`.

    `to` is its audience and `thread` its parents' ids, each sorted and free of duplicates. A post
    to "all" reaches every subscriber.
    """

    sender: str
    to: tuple[str, ...] = attrs.field(converter=name_set)
    thread: tuple[int, ...] = attrs.field(converter=_id_set)
    body: T = attrs.field(hash=False)  # so that any post can go in a `Bag`


def body_of(input: Any) -> Any:
    """Return a post's body, or any other input unchanged."""
    return input.body if isinstance(input, Post) else input


def post(sender: str, to: Iterable[str], body: T) -> Post[T]:
    """Make a post with no parents. It is not yet on any log."""
    return Post(sender, to, (), body)


def reply(who: str, parent_id: int, parent: Post[Any], body: T) -> Post[T]:
    """Make a post from `who`, to the parent's sender and the rest of its audience."""
    return Post(who, {parent.sender, *parent.to} - {who}, (parent_id,), body)


def synthesis(who: str, to: Iterable[str], parent_ids: Iterable[int], body: T) -> Post[T]:
    """Make a post from `who` that has several parents."""
    return Post(who, to, parent_ids, body)


@final
class Log(Sequence[Post[T]]):
    """Posts, oldest first. A post's id never changes, and an index is an id.

    `start` is the id of the first of `posts`: by default 0, or their own if they are a `Log`. `len`
    counts the posts that are held, so the next id is `start + len(log)`. After a `trim`, `len(log)
    - 1` is no longer the newest id: use `log[-1]`, and iterate rather than index.

    It is a plain object: no method blocks, and a transaction does not undo a change to it. An id
    that was trimmed, or is not there yet, raises `IndexError`.
    """

    def __init__(self, posts: Iterable[Post[T]] = (), *, start: int | None = None) -> None:
        if start is None:
            start = posts.start if isinstance(posts, Log) else 0
        # `_posts` begins at the id `_base`, with a blank for each post below `_start`.
        self._start = self._base = _checked_id(start, "start")
        self._posts: list[Any] = []
        self._ids_to: dict[str, list[int]] = {}
        for post in posts:
            self.append(post)

    def __getstate__(self) -> dict[str, Any]:
        return {"_start": self._start, "_posts": list(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Log.__init__(self, state["_posts"], start=state["_start"])

    @property
    def start(self) -> int:
        """The id of the oldest post that has not been trimmed."""
        return self._start

    @property
    def _end(self) -> int:
        return self._base + len(self._posts)

    def append(self, post: Post[T]) -> int:
        """Add a post, and return its id. Raises `TypeError` for anything but a `Post`."""
        if not isinstance(post, Post):
            raise TypeError(f"a log holds posts, not {post!r}: use post(sender, to, body)")
        id = self._end
        self._posts.append(post)
        for name in post.to:
            self._ids_to.setdefault(name, []).append(id)
        return id

    def trim(self, before: int) -> None:
        """Forget the posts whose ids are below `before`, read or not. The others keep their ids.

        Raises `ValueError` if `before` is negative, or beyond the next id.
        """
        if _checked_id(before, "before") > self._end:
            raise ValueError(f"cannot trim before {before}: pass the next id, {self._end}, or less")
        while self._start < before:
            self._posts[self._start - self._base] = None
            self._start += 1
        if self._start - self._base > len(self):  # not each time, as it moves all that are left
            self.__setstate__(self.__getstate__())

    def __len__(self) -> int:
        return self._end - self._start

    @overload
    def __getitem__(self, index: int) -> Post[T]: ...
    @overload
    def __getitem__(self, index: slice) -> list[Post[T]]: ...
    def __getitem__(self, index: int | slice) -> Post[T] | list[Post[T]]:
        start = self._start
        if isinstance(index, slice):
            ids = range(self._end)[index]
            if ids.step > 0:
                ids = ids[bisect_left(ids, start) :]
            else:
                ids = range(ids.start, max(ids.stop, start - 1), ids.step)
            return [self._posts[id - self._base] for id in ids]
        if 0 <= index < start:
            raise IndexError(f"post {index} was trimmed: this log starts at {start}")
        if index < -len(self):
            raise IndexError(f"there is no post {index} in a log of {len(self)}")
        post: Post[T] = self._posts[index if index < 0 else index - self._base]
        return post

    def index(self, value: Any, start: int = 0, stop: int | None = None) -> int:
        """The id of the first post that equals `value`. Raises `ValueError` if there is none."""
        ids = range(self._end)[start:stop]
        return super().index(value, max(ids.start, self._start), ids.stop)

    def __reversed__(self) -> Iterator[Post[T]]:
        return filter(None, reversed(self._posts))

    def __iter__(self) -> Iterator[Post[T]]:
        return filter(None, self._posts)

    def __repr__(self) -> str:
        start = f", start={self._start}" if self._start else ""
        return f"Log({list(self)!r}{start})"

    def watch(self, names: Iterable[str]) -> list[Post[T]]:
        """The posts that reach a subscriber to `names`, oldest first."""
        return list(iter(Inbox(names, self).pop, None))

    def session(self, names: Iterable[str]) -> list[T]:
        """The bodies of `watch(names)`."""
        return [post.body for post in self.watch(names)]

    def branches(self, x: int | Post[T]) -> Iterator[list[str]]:
        """Each path of senders from `x` back to a root. `x` is an id, or a post yet to be added.

        A path stops short of a parent that was trimmed. Iterating raises `IndexError` if the log
        lacks the id `x`.
        """
        path: list[str] = []
        pending = [(0, *self._locate(x))]
        while pending:
            depth, place, post = pending.pop()
            path[depth:] = [post.sender]
            if parents := self._parents(place, post):
                pending += [(depth + 1, id, self[id]) for id in reversed(parents)]
            else:
                yield list(path)

    def _ancestors(self, x: int | Post[T]) -> list[int]:
        """The ids of all the posts that `x` descends from, in order."""
        pending = self._parents(*self._locate(x))
        found = set(pending)
        while pending:
            place = pending.pop()
            for parent in self._parents(place, self[place]):
                if parent not in found:
                    found.add(parent)
                    pending.append(parent)
        return sorted(found)

    def cone(self, x: int | Post[T]) -> list[str]:
        """The names on all of `branches(x)`, sorted, without walking each branch.

        Raises `IndexError` if the log lacks the id `x`.
        """
        senders = {self[id].sender for id in self._ancestors(x)}
        return sorted(senders | {self._locate(x)[1].sender})

    def _locate(self, x: int | Post[T]) -> tuple[int, Post[T]]:
        if isinstance(x, Post):
            return self._end, x
        if not 0 <= x < self._end:
            raise IndexError(f"there is no post {x} in a log of {self._end}")
        return x, self[x]

    def _parents(self, place: int, post: Post[Any]) -> list[int]:
        # Only earlier posts count, so no thread can lead in a circle.
        return [id for id in post.thread if self._start <= id < place]


def _checked_id(id: int, name: str) -> int:
    if not isinstance(id, int) or isinstance(id, bool):
        raise TypeError(f"{name} is the id of a post, a whole number, not {id!r}")
    if id < 0:
        raise ValueError(f"{name} is the id of a post, 0 or more, not {id}")
    return id


@final
class Inbox(Generic[T]):
    """The unread posts of `log` that reach `subscriptions`. It is true while there is one.

    Posts with ids below `position` count as read, and so do trimmed ones. Raises `ValueError` if
    `position` is beyond the end of the log. No method blocks.

    `owner` is the first of the subscriptions as they were given, or `None` if there are none.
    """

    def __init__(
        self, subscriptions: Iterable[str], log: Log[T] | None = None, *, position: int = 0
    ) -> None:
        is_ordered = not isinstance(subscriptions, str | Set)
        names = list(subscriptions if is_ordered else name_set(subscriptions))
        self.owner = names[0] if names else None
        self.subscriptions = name_set(names)
        self.log: Log[T] = Log() if log is None else log
        self._cursor = _checked_id(position, "position")
        if position > self.log._end:
            raise ValueError(
                f"position {position} is beyond a log that ends at {self.log._end}: save the two "
                "together, and rebuild a trimmed log with Log(posts, start=...)"
            )

    @property
    def position(self) -> int:
        """The id of the oldest unread post, or the log's next id if there is none."""
        id = self.peek()
        return self.log._end if id is None else id

    def append(self, post: Post[T]) -> int:
        """Add a post to `log`, and return its id. It is read here only if it reaches this inbox."""
        return self.log.append(post)

    def peek(self) -> int | None:
        """The id of the oldest unread post, or `None`. The post stays unread."""
        first, oldest = max(self._cursor, self.log._start), None
        for name in "all", *self.subscriptions:  # "all" is everyone, and "" is no one
            if name and (ids := self.log._ids_to.get(name)) and ids[-1] >= first:
                id = ids[bisect_left(ids, first)]
                oldest = id if oldest is None or id < oldest else oldest
        return oldest

    def pop(self) -> Post[T] | None:
        """Take the oldest unread post, or give `None` if there is none."""
        if (id := self.peek()) is None:
            return None
        self._mark_read(id)
        return self.log[id]

    def _mark_read(self, id: int) -> None:
        self._cursor = max(self._cursor, id + 1)

    def __bool__(self) -> bool:
        return self.peek() is not None
