"""Types and expressions from their source text, outside any program."""

from frontend._compiler.check.report import Report
from frontend._compiler.check.types import Namespace
from frontend._compiler.modules import parse


def resolve(syntax):
    return Namespace(Report()).resolve(syntax)


def T(text):
    return resolve(parse(f"type T = {text}", "t.plumb").declarations[0].type)


def E(text):
    module = parse(f"let f : !json -> !json = map({text})", "t.plumb")
    return module.declarations[0].body.arguments[0].value
