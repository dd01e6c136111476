"""Posts, the log that they share, and who reads what."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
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
    """`to` is its audience and `thread` its parents' ids, each sorted and free of duplicates."""

    sender: str
    to: tuple[str, ...] = attrs.field(converter=name_set)
    thread: tuple[int, ...] = attrs.field(converter=_id_set)
    body: T = attrs.field(hash=False)  # so that any post can go in a `Bag`

    def _reaches(self, names: Iterable[str]) -> bool:
        """Whether a subscriber to `names` gets it. "all" is everyone, and "" is no one."""
        return "all" in self.to or any(name and name in self.to for name in name_set(names))


def body_of(input: Any) -> Any:
    """What an agent that knows nothing of posts is to read."""
    return input.body if isinstance(input, Post) else input


def post(sender: str, to: Iterable[str], body: T) -> Post[T]:
    """A post with no parents."""
    return Post(sender, to, (), body)


def reply(who: str, parent_id: int, parent: Post[Any], body: T) -> Post[T]:
    """An answer to the parent's sender and the rest of its audience."""
    return Post(who, {parent.sender, *parent.to} - {who}, (parent_id,), body)


def synthesis(who: str, to: Iterable[str], parent_ids: Iterable[int], body: T) -> Post[T]:
    """A post with several parents."""
    return Post(who, to, parent_ids, body)


@final
class Log(Sequence[Post[T]]):
    """Posts, oldest first. It only grows, so a post's place is its id."""

    def __init__(self, posts: Iterable[Post[T]] = ()) -> None:
        self._posts: list[Post[T]] = []
        for post in posts:
            self.append(post)

    def append(self, post: Post[T]) -> int:
        """Add a post, and return its id."""
        if not isinstance(post, Post):
            raise TypeError(f"a log holds posts, not {post!r}: use post(sender, to, body)")
        self._posts.append(post)
        return len(self._posts) - 1

    def __len__(self) -> int:
        return len(self._posts)

    @overload
    def __getitem__(self, index: int) -> Post[T]: ...
    @overload
    def __getitem__(self, index: slice) -> list[Post[T]]: ...
    def __getitem__(self, index: int | slice) -> Post[T] | list[Post[T]]:
        return self._posts[index]

    def __iter__(self) -> Iterator[Post[T]]:
        return iter(self._posts)

    def __repr__(self) -> str:
        return f"Log({self._posts!r})"

    def watch(self, names: Iterable[str]) -> list[Post[T]]:
        """The posts that reach a subscriber to `names`, oldest first."""
        names = name_set(names)
        return [post for post in self._posts if post._reaches(names)]

    def session(self, names: Iterable[str]) -> list[T]:
        """The bodies of `watch(names)`."""
        return [post.body for post in self.watch(names)]

    def branches(self, x: int | Post[T]) -> Iterator[list[str]]:
        """Each path of senders from `x` back to a root. `x` is an id, or a post yet to be added."""
        path: list[str] = []
        pending = [(0, *self._locate(x))]
        while pending:
            depth, place, post = pending.pop()
            path[depth:] = [post.sender]
            if parents := _parents(place, post):
                pending += [(depth + 1, id, self._posts[id]) for id in reversed(parents)]
            else:
                yield list(path)

    def _ancestors(self, x: int | Post[T]) -> list[int]:
        """The ids of all the posts that `x` descends from, in order."""
        pending = _parents(*self._locate(x))
        found = set(pending)
        while pending:
            place = pending.pop()
            for parent in _parents(place, self._posts[place]):
                if parent not in found:
                    found.add(parent)
                    pending.append(parent)
        return sorted(found)

    def cone(self, x: int | Post[T]) -> list[str]:
        """The names on all of `branches(x)`, sorted, without walking each branch."""
        senders = {self._posts[id].sender for id in self._ancestors(x)}
        return sorted(senders | {self._locate(x)[1].sender})

    def _locate(self, x: int | Post[T]) -> tuple[int, Post[T]]:
        if isinstance(x, Post):
            return len(self._posts), x
        if not 0 <= x < len(self._posts):
            raise IndexError(f"there is no post {x} in a log of {len(self._posts)}")
        return x, self._posts[x]


def _parents(place: int, post: Post[Any]) -> list[int]:
    # Only earlier posts count, so no thread can lead in a circle.
    return [id for id in post.thread if 0 <= id < place]


@final
class Inbox(Generic[T]):
    """The unread posts of a log that reach these subscriptions. It is true while there is one."""

    def __init__(self, subscriptions: Iterable[str], log: Log[T] | None = None) -> None:
        self.subscriptions = name_set(subscriptions)
        self.log: Log[T] = Log() if log is None else log
        self._cursor = 0

    def peek(self) -> int | None:
        """The id of the oldest unread post."""
        while self._cursor < len(self.log):
            if self.log[self._cursor]._reaches(self.subscriptions):
                return self._cursor
            self._cursor += 1
        return None

    def pop(self) -> Post[T] | None:
        """Take the oldest unread post."""
        if (id := self.peek()) is None:
            return None
        self._cursor += 1
        return self.log[id]

    def __bool__(self) -> bool:
        return self.peek() is not None
