"""A model server for the simulator. It speaks three protocols, fails at random, and keeps a bill.

A request that it accepts is billed in full, whatever then becomes of the reply.
"""

import json
import random
import re
import socket
import struct
from contextlib import suppress

import attrs
import trio

FAULTS = ("429", "500", "error", "close", "late", "reset", "stall", "crash")


def answer_to(question):
    return f"the whole answer to {question}"


@attrs.define
class SimulatedServer:
    faults: tuple[str | None, ...]  # a request meets one of these
    thinking: tuple[int, ...] = (0, 150)  # and takes one of these numbers of tokens to think
    host: object = None
    questions: set[str] = attrs.Factory(set)  # of all requests
    input_tokens: int = 0
    output_tokens: int = 0

    async def serve(self):
        await trio.serve_tcp(self._handle, 80)

    async def _handle(self, stream):
        with suppress(trio.BrokenResourceError, EOFError):
            while await self._reply(stream, *await _request(stream)):
                pass

    async def _reply(self, stream, path, body):
        """Whether the connection can take another request."""
        question = re.search(r"question \d+", json.dumps(body))[0]
        self.questions.add(question)
        fault = random.choice(self.faults)
        if fault in ("429", "500"):
            error = json.dumps({"error": {"message": "not now"}})
            head = f"HTTP/1.1 {fault} No\r\ncontent-length: {len(error)}\r\n\r\n"
            await stream.send_all((head + error).encode())
            return True
        events = self._bill(path, body, question)
        if fault == "error":
            events[random.randrange(1, len(events)) :] = [{"error": {"type": "overloaded_error"}}]
        is_chunked = random.random() < 0.7
        pieces = _framed(events, is_chunked)
        if fault == "late":  # the connection closes just before the last two events
            del pieces[len(events) - 1 :]
        elif fault not in (None, "error"):
            *pieces, last = pieces[: random.randint(1, len(pieces))]
            pieces.append(last[: random.choice([0, random.randrange(len(last))])])
        await trio.sleep(random.choice([0, 0, 1, 9.95]))
        half = random.randrange(len(pieces))
        await stream.send_all(b"".join(pieces[:half]))
        await stream.send_all(b"".join(pieces[half:]))
        if fault == "reset":
            await trio.sleep(random.choice([0, 1]))
            stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        elif fault == "stall":
            await stream.receive_some()
        elif fault == "crash":
            random.choice([self.host.crash, self.host.restart, self.host.restart])()
        return is_chunked and fault in (None, "error")

    def _bill(self, path, body, question):
        """The events of a reply. The model may think first, which no event shows."""
        most = body.get("max_tokens") or body["max_output_tokens"]
        words, thought = re.findall(r"\S+ ?", answer_to(question)), random.choice(self.thinking)
        is_cut = thought + len(words) > most
        read, written = 20, min(most, thought + len(words))
        self.input_tokens += read
        self.output_tokens += written
        protocol = {"messages": _messages, "completions": _chat, "responses": _responses}
        return protocol[path.rpartition("/")[2]](
            words[: max(0, most - thought)], is_cut, read, written
        )


async def _request(stream):
    data = b""
    while True:
        head, _, body = data.partition(b"\r\n\r\n")
        if body and len(body) == int(re.search(rb"(?i)content-length: (\d+)", head)[1]):
            return head.split()[1].decode(), json.loads(body)
        if not (more := await stream.receive_some()):
            raise EOFError
        data += more


def _framed(events, is_chunked):
    head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n"
    texts = [f"data: {e if e == '[DONE]' else json.dumps(e)}\n\n".encode() for e in events]
    if not is_chunked:
        return [head + b"connection: close\r\n\r\n", *texts]
    chunks = [b"%x\r\n%s\r\n" % (len(text), text) for text in [*texts, b""]]
    return [head + b"transfer-encoding: chunked\r\n\r\n", *chunks]


def _messages(words, is_cut, read, written):
    delta = {"type": "content_block_delta", "index": 0}
    stop = {"stop_reason": "max_tokens" if is_cut else "end_turn"}
    return [
        {"type": "message_start", "message": {"usage": {"input_tokens": read, "output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({**delta, "delta": {"type": "text_delta", "text": word}} for word in words),
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": written}},
        {"type": "message_stop"},
    ]


def _chat(words, is_cut, read, written):
    return [
        {"choices": [{"delta": {"role": "assistant"}}]},
        *({"choices": [{"delta": {"content": word}}]} for word in words),
        {"choices": [{"delta": {}, "finish_reason": "length" if is_cut else "stop"}]},
        {"choices": [], "usage": {"prompt_tokens": read, "completion_tokens": written}},
        "[DONE]",
    ]


def _responses(words, is_cut, read, written):
    response = {
        "output": [{"type": "message", "content": [{"text": "".join(words)}]}],
        "usage": {"input_tokens": read, "output_tokens": written},
        "incomplete_details": {"reason": "max_output_tokens"} if is_cut else None,
    }
    return [
        {"type": "response.created"},
        *({"type": "response.output_text.delta", "delta": word} for word in words),
        {"type": "response.incomplete" if is_cut else "response.completed", "response": response},
    ]
