"""Two models share one seat at a meeting, and the quicker answers each question."""

import trio

from kernel.agents import Meeting, Member, post
from kernel.agents.llm import Model, model_agent, open_door
from kernel.race import race_first

# A cancelled call uses up its reply too. Leave out the script to ask real models.
SCRIPT = {
    "terse": [{"$after": 0.1, "reply": "Green."}, {"$after": 5, "reply": "Briefly."}],
    "chatty": [
        {"$after": 5, "reply": "Oolong, I think."},
        {"$after": 0.1, "reply": "Two minutes."},
    ],
}


async def main() -> None:
    async with open_door(script=SCRIPT) as door:
        terse = model_agent("terse", Model(prompt="Answer in one word."), door=door)
        chatty = model_agent("chatty", Model(prompt="Answer as a friend would."), door=door)
        # The panel's state is a pair of conversations, both empty at first.
        panel = Member("panel", race_first(terse, chatty), ((), ()))
        questions = [post("host", ["panel"], text) for text in ("Which tea?", "How long?")]
        meeting = Meeting([panel], questions)
        await meeting.run()

    for turn in meeting.derivations:
        print(turn.input.body, turn.outputs[0].body)
    # The loser of a race forgets that question, so each has kept one exchange of the two.
    print("exchanges kept:", [len(conversation) for conversation in meeting.states["panel"]])


if __name__ == "__main__":
    trio.run(main)
