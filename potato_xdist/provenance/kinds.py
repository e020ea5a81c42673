"""Guesses from its path what a file is for."""

import re
from enum import IntEnum

from potato_xdist.redaction import is_secret_name

PROGRAMS = (".py", ".pyx", ".js", ".mjs", ".cjs", ".ts", ".sh", ".go", ".rs", ".rb", ".java")
SETTINGS = (".toml", ".ini", ".cfg", ".yaml", ".yml")

_PROMPT = re.compile(r"prompt|template|instruction|rubric|\.(j2|jinja2?|mustache|hbs|tmpl|baml)$")
_NOISE = re.compile(r"\.(log(\.\d+)?|out|err|pyc|lock|pid|tmp|prof|swp)$|~$|(^|/)\.coverage")
_SECRET = re.compile(r"(^|/)\.env|\.(env|pem|key|p12|pfx)$|(^|[/_.-])creds[_.-]")
_OUTPUT_FOLDER = re.compile(
    r"(.*[_-])?(cache|log|trace|output|result|report|artifact|transcript)s?|out|runs|te?mp|htmlcov|wandb|mlruns"
)
_OUTPUT = re.compile(
    r"\.(xml|html|(db|sqlite3?|duckdb)([.-](wal|shm|journal))?)$"
    r"|(^|[/_.-])(cache|log|trace|output|result|report|transcript|junit|coverage)s?([_.-]?(gw|part)?\d+)*\.\w+$"
)


class Kind(IntEnum):
    """The lowest is read first, where not all files can be."""

    PROGRAM = 0
    PROMPT = 1
    DATA = 2
    PRIVATE = 3  # probably an output or a secret, so compared only if git tracks it
    NEVER = 4  # logs, keys and .env files


def kind_of(name: str) -> Kind:
    """`name` is a path from the rootdir, with forward slashes."""
    lower = name.lower()
    if lower.endswith(PROGRAMS):
        return Kind.PROGRAM
    if _NOISE.search(lower) or _SECRET.search(lower):
        return Kind.NEVER
    if _PROMPT.search(lower):
        return Kind.PROMPT
    return Kind.PRIVATE if _OUTPUT.search(lower) or any(map(is_secret_name, name.split("/"))) else Kind.DATA


def is_output_folder(name: str) -> bool:
    return not _PROMPT.search(name.lower()) and bool(_OUTPUT_FOLDER.fullmatch(name.lower().rpartition("/")[2]))


def always_counts(name: str) -> bool:
    """Other files count on separate runners only if the source names them."""
    return kind_of(name) < Kind.DATA or name.endswith(SETTINGS)
