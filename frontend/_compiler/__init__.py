"""From source text to a typed graph. It reads sources, and knows nothing of runs."""
# ruff: noqa: F401
# mypy: implicit-reexport

from typing import TYPE_CHECKING

from kernel._util import late_names

from .collector import collector_paused
from .diagnostics import (
    CompileError,
    Diagnostic,
    Source,
    Span,
    as_json,
    columns,
    did_you_mean,
    printable,
)

if TYPE_CHECKING:
    from . import ir
    from .analysis import analyse
    from .analysis.flow import all_graphs, private_graphs
    from .analysis.runs import carries_values, growing_ports
    from .analysis.walks import components, walk
    from .check import check_program
    from .check.report import Report
    from .check.scope import Definition, Scope
    from .check.settings import SETTINGS
    from .check.types import BUILT_IN_TYPES
    from .expressions import Context
    from .expressions.infer import Typing
    from .expressions.names import Named
    from .expressions.narrow import fields_of
    from .expressions.operations import FUNCTIONS, equal, item_type
    from .files import PACKAGED, Choices, Files, Written, decode_source
    from .modules import read_program
    from .phases import compile_graph
    from .ports import SIDE_PORTS
    from .syntax import tree
    from .syntax.limits import INPUT_BYTES, SOURCE_BYTES
    from .syntax.parser import File, normalised, read
    from .syntax.tokens import (
        BODIES,
        DECLARATIONS,
        EXPRESSION_WORDS,
        LETTER,
        RESERVED,
        Lexeme,
        lexeme,
    )
    from .values.solve import MOST_PARTS, Aim, Solver, both, distinct, neighbours, pins_of
    from .values.terms import Constant, Origin, Reader, Shape, Slot, Term, part, parts_in
else:  # `import frontend` needs only the diagnostics.
    __getattr__, __dir__ = late_names(__name__)
