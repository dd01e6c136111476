"""Types of JSON values: what the compiler proves, and what is checked at run time."""
# ruff: noqa: F401
# mypy: implicit-reexport

from .annotations import from_annotation
from .check import Misfit, accepts, checker
from .dates import DATE
from .decoding import NOT_TEXT, Decoder
from .file import (
    FILE_FIELDS,
    MARK,
    File,
    as_printed,
    copied,
    files_in,
    holds_files,
    marked,
    unmarked,
    with_files,
)
from .file_sources import LOCAL, NO_STRINGS, BadFile, Opener, from_bytes, from_path, to_url
from .fit import (
    difference,
    fits,
    infer,
    meet,
    opened,
    overlaps,
    projection,
    substitute,
    values_of,
    variables,
)
from .generate import make_value
from .model import (
    BOOL,
    FILE,
    INT,
    JSON,
    LENGTH,
    MAX_NESTING,
    NEVER,
    NUMBER,
    STRING,
    UNIT,
    Atom,
    Condition,
    Field,
    Json,
    Known,
    List,
    Map,
    Path,
    Pins,
    Record,
    Text,
    Tuple,
    Type,
    Union,
    Variable,
    Where,
    bare,
    forget_memos,
    layers,
    memoised,
    narrowed,
    nesting,
    options,
    parts,
    rebuilt,
    shapes,
    unconditioned,
    union,
    unwrapped,
    where,
    widened,
)
from .notation import map_hint, preview, show, show_key
from .objects import to_plain
from .reading import NotJson, mistake, parse_json, read_json
from .schema import described, json_schema, requirement
from .sizes import (
    SHORT,
    any_depth,
    normal_number,
    require_size,
    size,
    tally,
    within_limits,
)
