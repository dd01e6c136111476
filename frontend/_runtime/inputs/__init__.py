"""From standard input, an argument or files, to checked inputs."""
# ruff: noqa: F401
# mypy: implicit-reexport

from .lines import Lines, Single, count_lines
from .paths import Inputs
from .values import BadLine, Chunk, InputReader, Place
