"""Which settings are secrets, and the .env files that may hold more of them."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from potato_xdist.secrets.in_errors import add_settings, is_secret_name

_SURE_KEY = re.compile(r"API|ACCESS|AUTH|SECRET|PRIVATE|LICENSE|PASS|TOKEN|CRYPT|SIGN|MASTER|ADMIN|SESSION|SSH|APP_")
_PLAIN_WORD = re.compile(r"([A-Z]?[a-z]{1,15}|[A-Z]{1,15})\d{0,2}|\d{1,8}[A-Za-z]?|[A-Za-z0-9]{1,3}")
_ASSIGNMENT = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?([\w.]+)[ \t]*=[ \t]*(?:"((?:\\.|[^"\\])*)"|'([^']*)'|(.*?)(?:[ \t]+#.*)?$)""",
    re.MULTILINE,
)
_ENV_FILE = re.compile(r"(\.env(\.[\w.-]+)?|[\w.-]+\.env)(?<!example)(?<!sample)(?<!template)")


def is_secret(name: str, value: object) -> bool:
    """Whether a variable or an option holds one, or the path of one, as API_KEY_FILE does."""
    return is_secret_name(re.sub(r"(?i)[_-](file|path)$", "", name)) and not _is_a_plain_key(name.upper(), value)


def _is_a_plain_key(name: str, value: object) -> bool:
    """One to look something up by, as in MODEL_KEY=small."""
    if not name.endswith("KEY") or _SURE_KEY.search(name) or not isinstance(value, str | int):
        return False
    words = re.split(r"[-_./:]", str(value))
    return words[0] not in ("sk", "pk", "key") and all(map(_PLAIN_WORD.fullmatch, words))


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


def read_env_file(path: Path) -> dict[str, str]:
    try:
        text = path.read_text("utf-8-sig", "replace") if path.is_file() else ""
    except OSError:
        return {}
    return {name: "".join(value) for name, *value in _ASSIGNMENT.findall(text)}


def note_secrets(root: Path, folders: Iterable[Path], options: Iterable[tuple[str, object]]) -> None:
    """Have the secrets in .env files, options and ini keys redacted like the environment's."""
    settings = [pair for path in env_files(root, folders) for pair in read_env_file(path).items()]
    for name, value in options:
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, str) and (is_secret(name, each) or "://" in each):
                settings.append((name, each))
    add_settings(pair for pair in settings if not _is_a_plain_key(pair[0].upper(), pair[1]))
