"""autogen-core: routed agents that publish to one another's topics, in one runtime."""

import asyncio
from dataclasses import dataclass
from functools import partial

from autogen_core import (
    MessageContext,
    RoutedAgent,
    SingleThreadedAgentRuntime,
    TopicId,
    TypeSubscription,
    message_handler,
)

from .. import work
from . import common
from .common import Check


@dataclass
class Text:
    text: str


@dataclass
class Topic:
    text: str
    heat: float = 1.0


@dataclass
class Speech:
    topic: str
    side: str
    text: str


class Member(RoutedAgent):
    def __init__(self, outputs: asyncio.Queue[str]) -> None:
        super().__init__(type(self).__name__)
        self.outputs = outputs

    async def tell(self, topic: str, message: object) -> None:
        await self.publish_message(message, TopicId(topic, self.id.key))


class Writer(Member):
    @message_handler
    async def write(self, message: Text, ctx: MessageContext) -> None:
        await self.tell("drafts", Text(await work.writer(message.text)))


class Checker(Member):
    @message_handler
    async def check(self, message: Text, ctx: MessageContext) -> None:
        check = await common.checker(message.text)
        if check.sound:
            await self.tell("checks", check)
        else:
            await self.tell("inputs", Text(check.feedback()))


class Critic(Member):
    @message_handler
    async def grade(self, message: Check, ctx: MessageContext) -> None:
        grade = await common.critic(message)
        if grade.passes():
            self.outputs.put_nowait(grade.draft)
        else:
            await self.tell("inputs", Text(grade.feedback()))


class Proposer(Member):
    @message_handler
    async def speak(self, message: Topic, ctx: MessageContext) -> None:
        await self.tell("speeches", Speech(message.text, "pro", await work.proposer(message.text)))


class Opposer(Member):
    @message_handler
    async def speak(self, message: Topic, ctx: MessageContext) -> None:
        await self.tell("speeches", Speech(message.text, "con", await work.opposer(message.text)))


class Chair(Member):
    def __init__(self, outputs: asyncio.Queue[str]) -> None:
        super().__init__(outputs)
        self.heard: dict[str, dict[str, str]] = {}

    @message_handler
    async def rule(self, message: Speech, ctx: MessageContext) -> None:
        heard = self.heard.setdefault(message.topic, {})
        heard[message.side] = message.text
        if len(heard) == 2:
            said = await common.chair(**self.heard.pop(message.topic))
            if said.settled:
                self.outputs.put_nowait(said.ruling)
            else:
                await self.tell("inputs", Topic(said.topic, said.heat))


REVIEWERS = {Writer: "inputs", Checker: "drafts", Critic: "checks"}
DEBATERS = {Proposer: "inputs", Opposer: "inputs", Chair: "speeches"}


async def measure(
    job: work.Job, members: dict[type[Member], str], wrap: type[Text | Topic], *, overlap: bool
) -> float:
    runtime = SingleThreadedAgentRuntime()
    outputs: asyncio.Queue[str] = asyncio.Queue()
    for member, topic in members.items():
        await member.register(
            runtime,
            member.__name__,
            partial(member, outputs),
            skip_direct_message_subscription=True,
        )
        await runtime.add_subscription(TypeSubscription(topic, member.__name__))

    async def call(brief: str) -> str:
        await runtime.publish_message(wrap(brief), TopicId("inputs", "default"))
        return await outputs.get()

    runtime.start()
    cost = await work.per_step(job, (common.at_once if overlap else common.in_turn)(call))
    await runtime.stop_when_idle()
    return cost


def review() -> float:
    return asyncio.run(measure(work.REVIEW, REVIEWERS, Text, overlap=False))


def overlap() -> float:
    return asyncio.run(measure(work.REVIEW, REVIEWERS, Text, overlap=True))


def debate() -> float:
    return asyncio.run(measure(work.DEBATE, DEBATERS, Topic, overlap=True))
