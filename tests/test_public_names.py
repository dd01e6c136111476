"""All that is public. A release that has a name here keeps it for good."""

import inspect
from importlib import import_module
from pathlib import Path

import pytest
import trio

import frontend
import kernel
from kernel._types import File
from kernel.agents import Inbox, Log, Meeting
from kernel.door import InFront
from kernel.net import Network
from kernel.sim import ScheduleFailure

ROOT = Path(kernel.__file__).parent.parent
IDENTITY = "let main : !int -> !int = id"

STM = "TVar Timer Tx after atomically atomically_nowait"
POLICIES = "Bounded Latest Linear Newest Policy Priority SingleSlot SwapOne"
POLES = """Broadcast Channel ChannelIn ChannelOut ChannelStatistics In Out Poles open_broadcast
    open_channel pipe prefix select suffix"""
HALT = "HaltChannel open_halt_channel until_halt"
ERRORS = "BudgetSpent InputError OperatorNeeded RunError SettingsError Stuck"

MODULES = {
    "kernel": f"{STM} {POLICIES} {POLES} {HALT} TMap TPromise TSemaphore",
    "kernel.stm": STM,
    "kernel.policies": POLICIES,
    "kernel.poles": POLES,
    "kernel.halt": HALT,
    "kernel.errors": f"{ERRORS} Reason Suspended",
    "kernel.door": """Attached Door FunctionCall InFront ListTools Message Model ModelCall
        Question Reply Request Server ServerCall Site Tool ToolCall ToolResult Usage""",
    "kernel.agents": """Agent AsyncAgent Bag Derivation Inbox Log Meeting Member Post STMAgent Seat
        batch branch port post reply seat selfrec settle settle_frames synthesis tape turn
        unbatch""",
    "kernel.agents.llm": "Model model_agent open_door",
    "kernel.race": "product race race_first",
    "kernel.net": """Barrier Buffer Each Filter Function Initial Map Network Node Pass Port
        Protocol Race Recv Run Send Step Try With""",
    "kernel.sim": """Deadlock Exhaustive Exploration PCT Random Schedule ScheduleFailure
        SimulationError explore open_host outcomes partition replay schedules simulate""",
    "kernel.journal": "JournalError",
    "frontend": f"""{ERRORS} Call Chat CompileError Diagnostic Failure File Finished Journal Output
        Program Record Retracted Sessions SyncChat Text Thinking ToolResult ToolUse Trimmed Usage
        compile
        load""",
    "frontend.cli": "main",
}

PAIR = "codec exchange from_functions inlet outlet prefix suffix"
STAGE = "inputs outputs"

MEMBERS = {
    "Attached": "files text",
    "TVar": "get modify name set value",
    "Timer": "deadline wait",
    "Tx": "check on_commit or_else retry savepoint",
    "TMap": "contains get items modify pop set setdefault size",
    "TPromise": "get set",
    "TSemaphore": "acquire release value",
    "Broadcast": "inlet subscribe subscriber_count",
    "Bounded": "n",
    "Latest": "seed",
    "Newest": "n",
    "Priority": "capacity key",
    "Channel": f"{PAIR} policy statistics",
    "ChannelIn": "aclose clone close is_closed prefix send send_nowait statistics write",
    "ChannelOut": """aclose clone drain is_closed peek read receive receive_nowait size statistics
        suffix""",
    "ChannelStatistics": "capacity closed dropped size",
    "Poles": PAIR,
    "HaltChannel": PAIR,
    "Door": "admit call emitted",
    "FunctionCall": "argument call check function is_async repeatable timeout",
    "InFront": "admit call emitted",
    "ListTools": "server timeout",
    "Model": """api api_key_env client context effort endpoint extra is_foreign is_length_given
        max_tokens model prompt provider temperature thinking_budget timeout tool_choice""",
    "ModelCall": "history input is_last message model output tools turn",
    "Question": "about prompt type",
    "Reply": """context detached fault model native seconds stop surplus text thinking tool_calls
        usage""",
    "Server": "api_key_env args command env folder repeatable url",
    "ServerCall": "call repeatable server timeout",
    "Site": "index name path record",
    "Tool": "description input instructions name repeatable",
    "ToolCall": "id input name",
    "ToolResult": "content id is_error",
    "Usage": """cache_write_tokens cached_tokens hour_write_tokens input_tokens output_tokens
        searches""",
    "Agent": "behaviour run step to_async to_stm",
    "AsyncAgent": "run step to_async",
    "Bag": "add count",
    "Derivation": "agent children input outputs",
    "Inbox": "append peek pop position",
    "Log": "append branches cone count index session start trim watch",
    "Meeting": "bags passes positions run turn",
    "Member": "agent name state subscriptions",
    "Post": "body sender thread to",
    "STMAgent": "run step to_async to_stm",
    "Seat": f"{PAIR} state",
    "Barrier": f"{STAGE} arrival matched sides",
    "Buffer": f"{STAGE} policy",
    "Each": f"{STAGE} jobs network",
    "Filter": f"{STAGE} test",
    "Function": f"{STAGE} check function",
    "Initial": f"{STAGE} value",
    "Map": f"{STAGE} function",
    "Network": "add call open open_agent wire",
    "Node": "name path stage where",
    "Pass": STAGE,
    "Port": "name node",
    "Protocol": f"{STAGE} steps",
    "Race": f"{STAGE} networks",
    "Recv": "port test",
    "Send": "port",
    "Run": PAIR,
    "Step": f"{STAGE} agent state",
    "Try": f"{STAGE} network",
    "With": f"{STAGE} field network",
    "Exhaustive": "reduce",
    "Exploration": "assumption complete runs",
    "PCT": "depth",
    "Schedule": "switches",
    "Diagnostic": "code hint message render severity span",
    "Journal": "answer html id path questions replay usage why",
    "Sessions": "delete delete_sync ids ids_sync",
    "Program": """call call_sync map map_sync open open_agent session session_sync
        stream""",
    "Record": "calls cost error input input_tokens line output_tokens outputs seconds",
    "Failure": "message reason",
    "Call": "input key",
    "Chat": "abandon answer history questions send stream stream_answer",
    "SyncChat": "abandon answer history questions send stream stream_answer",
    "Text": "agent path text",
    "Thinking": "agent path text",
    "Retracted": "agent path",
    "Trimmed": "agent cut exchanges images path results",
    "ToolUse": "agent id input name path",
    "frontend.ToolResult": "agent content id is_error name path",
    "frontend.Usage": """agent cache_write_tokens cached_tokens input_tokens model output_tokens
        path""",
    "Finished": "input number outputs",
    "Output": "value",
}


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_the_public_modules_are_these():
    files = [path for top in ("kernel", "frontend") for path in (ROOT / top).rglob("*.py")]
    names = {".".join(file.relative_to(ROOT).with_suffix("").parts) for file in files}
    modules = {name.removesuffix(".__init__") for name in names}
    assert {name for name in modules if "._" not in name} == {*MODULES, "kernel.run"}


@pytest.mark.parametrize("name", MODULES)
def test_the_public_names_are_these(name):
    module = import_module(name)
    assert sorted(module.__all__) == sorted(MODULES[name].split())
    assert all(hasattr(module, each) for each in module.__all__)


def test_the_members_of_public_classes_are_these():
    found = {}
    for module, names in MODULES.items():
        for name in names.split():
            thing = getattr(import_module(module), name)
            if inspect.isclass(thing) and not thing.__module__.startswith("trio"):
                bases = [base for base in (Exception, File) if issubclass(thing, base)]
                inherited = set().union(*map(public, bases))
                if members := public(thing) - inherited:
                    found[full if (full := f"{module}.{name}") in MEMBERS else name] = members
    assert found == {name: set(members.split()) for name, members in MEMBERS.items()}


@pytest.mark.parametrize(
    ("made", "names"),
    [
        (Log(), ""),
        (Inbox([]), "log owner subscriptions"),
        (Meeting([]), "derivations log states"),
        (InFront(None), "inner"),
        (Network(), "input output"),
        (ScheduleFailure(""), "runs token trace"),
        (frontend.RunError(""), "may_have_run outputs reason"),
        (frontend.BudgetSpent(""), "by_default may_have_run outputs reason"),
        (frontend.CompileError([]), "diagnostics"),
        (frontend.compile(IDENTITY), "warnings"),
    ],
)
def test_an_instance_adds_these_to_its_class(made, names):
    assert public(made) - public(type(made)) == set(names.split())


async def test_the_ends_of_a_run_add_these_to_a_trio_channel():
    def added(run):
        return (
            public(run.inlet) - public(trio.abc.SendChannel),
            public(run.outlet) - public(trio.abc.ReceiveChannel),
        )

    async with Network().open() as run:
        assert added(run) == ({"send_batch"}, {"receive_batch", "drain"})
    async with frontend.compile(IDENTITY).open() as run:
        assert added(run) == ({"send_batch"}, {"receive_batch"})


def test_a_file_adds_these_to_a_mapping():
    program = frontend.compile('let main : !file -> !string = python { call: "notes:names" }')
    bind = {"main": lambda file: " ".join(sorted(public(file) - public(dict)))}
    assert program.call_sync("data:text/plain,hi", bind=bind) == ["data media_type name size"]
