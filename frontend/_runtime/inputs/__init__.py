"""From standard input, an argument or files, to checked inputs."""
# ruff: noqa: F401
# mypy: implicit-reexport

from .cells import fields_of
from .parsing import BadLine, Chunk, warn_of_dropped
from .readers import InputReader, Inputs, Lines, Place, Places, Single, count_stdin
