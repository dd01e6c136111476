"""The settings of a model agent."""

from __future__ import annotations

from collections.abc import Callable

import attrs

from ..._types import STRING, Json, Type
from ...door import Model


@attrs.frozen
class Settings:
    model: Model = attrs.field(factory=Model)
    output: Type = STRING
    max_retries: int = 3
    amnesiac: bool = False
    max_tool_calls: int = 25
    max_history: int | None = None
    message: Callable[[Json], Json] | None = None  # words each input for the model
