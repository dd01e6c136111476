"""From source text to a typed graph. It reads sources, and knows nothing of runs."""

from typing import TYPE_CHECKING

from kernel._util import late_names

from .collector import collector_paused
from .diagnostics import CompileError, Diagnostic, Span, as_json, columns, did_you_mean, printable

if TYPE_CHECKING:
    from . import ir
    from .analysis.flow import all_graphs, private_graphs
    from .analysis.growing import growing_ports
    from .choices import Choices, Written
    from .expressions import TypeTest, compile_constant, text_matching
    from .expressions.runtime import equal
    from .files import Files, decode_source
    from .phases import compile_graph
    from .ports import SIDE_PORTS
    from .syntax import concrete, tree
    from .syntax.desugar import desugar
    from .syntax.limits import INPUT_BYTES, SOURCE_BYTES
    from .syntax.parser import read
    from .syntax.tokens import RESERVED, Lexeme
else:  # `import frontend` needs only the diagnostics.
    __getattr__, __dir__ = late_names(
        __name__,
        {
            ".analysis.flow": ["all_graphs", "private_graphs"],
            ".analysis.growing": ["growing_ports"],
            ".expressions": ["TypeTest", "compile_constant", "text_matching"],
            ".choices": ["Choices", "Written"],
            ".expressions.runtime": ["equal"],
            ".files": ["Files", "decode_source"],
            ".phases": ["compile_graph"],
            ".ports": ["SIDE_PORTS"],
            ".syntax": ["concrete", "tree"],
            ".syntax.desugar": ["desugar"],
            ".syntax.parser": ["read"],
            ".syntax.limits": ["INPUT_BYTES", "SOURCE_BYTES"],
            ".syntax.tokens": ["RESERVED", "Lexeme"],
        },
    )

__all__ = [
    "INPUT_BYTES",
    "RESERVED",
    "SIDE_PORTS",
    "SOURCE_BYTES",
    "Choices",
    "CompileError",
    "Diagnostic",
    "Files",
    "Lexeme",
    "Span",
    "TypeTest",
    "Written",
    "all_graphs",
    "as_json",
    "collector_paused",
    "columns",
    "compile_constant",
    "compile_graph",
    "concrete",
    "decode_source",
    "desugar",
    "did_you_mean",
    "equal",
    "growing_ports",
    "ir",
    "printable",
    "private_graphs",
    "read",
    "text_matching",
    "tree",
]
