from frontend import CompileError
from frontend._compiler.files import Files
from frontend._runtime.program import Program


def diagnostics(source):
    try:
        return Program(Files(texts={"p.plumb": source}), "p.plumb").warnings
    except CompileError as error:
        return error.diagnostics


def codes(source):
    return [diagnostic.code for diagnostic in diagnostics(source)]
