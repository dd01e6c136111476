"""From standard input, an argument or files, to checked inputs."""

from .lines import Lines, Single, count_lines
from .paths import Inputs
from .values import BadLine, Chunk, InputReader, Place

__all__ = ["BadLine", "Chunk", "InputReader", "Inputs", "Lines", "Place", "Single", "count_lines"]
