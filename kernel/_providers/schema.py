"""Types as JSON Schema: an alias of `kernel._types.json_schema`."""

from .._types import json_schema

__all__ = ["json_schema"]
