from frontend import CompileError
from frontend._api.program import Program
from frontend._compiler.files import Files


def diagnostics(source):
    try:
        return Program(Files(texts={"p.plumb": source}), "p.plumb").warnings
    except CompileError as error:
        return error.diagnostics


def codes(source):
    return [diagnostic.code for diagnostic in diagnostics(source)]
