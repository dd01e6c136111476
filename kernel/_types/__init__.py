"""Types of JSON values: what the compiler proves, and what is checked at run time."""
# ruff: noqa: F401
# mypy: implicit-reexport

from .annotations import from_annotation
from .check import Misfit, accepts, checker
from .decoding import NOT_TEXT, Decoder
from .file import (
    FILE_FIELDS,
    LOCAL,
    MARK,
    NO_STRINGS,
    BadFile,
    File,
    Opener,
    as_printed,
    copied,
    files_in,
    from_bytes,
    from_path,
    marked,
    to_url,
    unmarked,
    with_files,
)
from .fit import difference, fits, infer, joined, meet, opened, overlaps, projection, substitute
from .generate import make_value
from .model import (
    BOOL,
    DATE,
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
    any_depth,
    bare,
    forget_memos,
    holds_files,
    items_of,
    layers,
    leaves,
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
    values_of,
    variables,
    where,
    widened,
)
from .notation import described, json_schema, map_hint, preview, requirement, show, show_key
from .objects import to_plain
from .reading import NotJson, mistake, parse_json, read_json
from .sizes import SHORT, normal_number, require_size, size, tally, within_limits
