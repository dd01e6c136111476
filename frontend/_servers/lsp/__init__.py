"""A language server. It reads sources and checks them, and never loads a program's Python."""

from .server import serve

__all__ = ["serve"]
