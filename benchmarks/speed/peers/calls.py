"""A streamed model call over HTTP, in milliseconds of CPU."""

from __future__ import annotations

from functools import partial

from ..model_server import MODEL, PROMPT, QUESTION, in_handlers


def lang_chain() -> float:
    from langchain_openai import ChatOpenAI

    async def call(model: ChatOpenAI) -> str:
        return (await model.ainvoke([("system", PROMPT), ("user", QUESTION)])).text

    return in_handlers(
        lambda url: partial(call, ChatOpenAI(model=MODEL, base_url=url, streaming=True))
    )


def pydantic_ai() -> float:
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    def agent_at(url: str) -> Agent:
        model = OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=url))
        return Agent(model, instructions=PROMPT)

    async def call(agent: Agent) -> str:
        async with agent.run_stream(QUESTION) as result:
            return await result.get_output()

    return in_handlers(lambda url: partial(call, agent_at(url)))
