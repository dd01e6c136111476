"""Random protocols, as trees, and a walk along one that shares no code with the automaton."""

from itertools import count

import attrs
from hypothesis import strategies as st


@attrs.frozen
class Branch:
    """`word` is "send", "recv", or "choose" for a branch with no step. A lone branch is a step."""

    word: str
    port: str
    rest: object  # "loop", "end" or more branches


@st.composite
def protocols(draw, depth=4):
    numbers = count()

    def ending():
        return draw(st.sampled_from(["loop", "loop", "end"]))

    def session(depth):
        word, width = draw(st.sampled_from(["send", "recv"])), draw(st.sampled_from([1, 1, 2, 3]))
        branches = [
            Branch(word, f"s{next(numbers)}", session(depth - 1) if goes_on else ending())
            for goes_on in [depth > 1 and draw(st.booleans()) for _ in range(width)]
        ]
        if draw(st.integers(0, 4)) == 4:
            branches.append(Branch("choose", f"s{next(numbers)}", ending()))
        return tuple(branches)

    return session(depth)


def branches_of(session):
    for branch in () if isinstance(session, str) else session:
        yield branch
        yield from branches_of(branch.rest)


def spell(session):
    if isinstance(session, str):
        return session
    texts = {
        b.port: ("" if b.word == "choose" else f"{b.word} {{ {b.port}: int }} as {b.port} . ")
        + spell(b.rest)
        for b in session
    }
    if len(session) == 1:
        return texts[session[0].port]
    return "{ " + ", ".join(f"{label}: {text}" for label, text in texts.items()) + " }"


def after(protocol, branch):
    return {"loop": protocol, "end": ()}.get(branch.rest, branch.rest)


def allows(protocol, ports):
    """Whether some walk passes just these ports. Branches with no step leave no trace."""

    def closed(states):
        pending, found = list(states), set(states)
        while pending:
            silent = {after(protocol, b) for b in pending.pop() if b.word == "choose"} - found
            found |= silent
            pending += silent
        return found

    states = closed({protocol})
    for port in ports:
        states = closed({after(protocol, b) for s in states for b in s if b.port == port})
    return bool(states)
