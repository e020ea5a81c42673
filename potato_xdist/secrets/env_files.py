"""Finds and reads .env files."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_ASSIGNMENT = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?([\w.]+)[ \t]*=[ \t]*(?:"((?:\\.|[^"\\])*)"|'([^']*)'|(.*?)(?:[ \t]+#.*)?$)""",
    re.MULTILINE,
)
_ENV_FILE = re.compile(r"(\.env(\.[\w.-]+)?|[\w.-]+\.env)(?<!example)(?<!sample)(?<!template)")
_COMMENT = re.compile(r"(?m)(^|[ \t])#.*")


class EnvFile(NamedTuple):
    settings: dict[str, str]
    unread: list[str]  # the words outside any assignment or comment, which another parser may understand


def is_env_file(path: str) -> bool:
    return bool(_ENV_FILE.fullmatch(os.path.basename(path)))


def env_files(root: Path, folders: Iterable[Path]) -> Iterator[Path]:
    """Where python-dotenv and pydantic-settings look: in the rootdir, beside the code, and else above them."""
    with suppress(OSError):
        yield from (root / name for name in sorted(os.listdir(root)) if is_env_file(name))
    inner = {each for folder in folders for each in (folder, *folder.parents) if root in each.parents}
    yield from (folder / ".env" for folder in sorted(inner))
    for folder in (root, *root.parents):
        if os.path.isfile(folder / ".env"):
            yield folder / ".env"
            break


def read_env_file(path: Path) -> EnvFile:
    try:
        text = path.read_text("utf-8-sig", "replace") if path.is_file() else ""
    except OSError:
        text = ""
    settings = {name: "".join(value) for name, *value in _ASSIGNMENT.findall(text)}
    return EnvFile(settings, _COMMENT.sub("", _ASSIGNMENT.sub("", text)).split())
