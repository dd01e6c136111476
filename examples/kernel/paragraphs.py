"""A pipe whose right side reads many lines for each paragraph that it emits."""

import trio

from kernel import Channel, Linear, Out, open_channel, pipe


class Paragraphs(Out[str]):
    def __init__(self, lines: Out[str]) -> None:
        self._lines = lines
        self._held: list[str] = []  # kept here, so that a cancelled `receive` loses no line

    async def receive(self) -> str:
        async for line in self._lines:
            if line:
                self._held.append(line)
            elif self._held:
                break
        if not self._held:
            raise trio.EndOfChannel
        held, self._held = self._held, []
        return " ".join(held)

    async def aclose(self) -> None:
        await self._lines.aclose()


async def main() -> None:
    lines: Channel[str, Linear] = open_channel()
    async with pipe(lines.suffix(str.strip), Paragraphs) as text:
        async with text.inlet:  # closing it drains through, and ends the last paragraph
            for line in ["Boil the water.", "  Warm the pot.", "", "", "Wait.", "Pour."]:
                await text.inlet.send(line)
        async for paragraph in text.outlet:
            print(paragraph)


if __name__ == "__main__":
    trio.run(main)
