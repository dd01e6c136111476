"""From standard input, an argument or files, to checked inputs."""
# ruff: noqa: F401
# mypy: implicit-reexport

from .cells import fields_of
from .lines import Lines, Single, count_lines
from .paths import Inputs
from .values import BadLine, Chunk, InputReader, Place, Places, warn_of_dropped
