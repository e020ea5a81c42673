"""Tells the project's code from Python's, ours and installed libraries'.

Which places outside the checkout may hold a project's inputs, and what shards call a file.

Which of the variables that were looked up are the project's.

The files that the project's modules name. Native code and subprocesses may read those unseen.
"""

import csv
import os
import re
import sys
import sysconfig
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Any

from potato_xdist.secrets.in_errors import without_secrets
from potato_xdist.secrets.names import is_secret_name
from potato_xdist.util.files import relative_path

OURS = os.path.join(Path(__file__).parents[1], "")


@cache
def _folders_of_python() -> tuple[str, ...]:
    folders = (os.path.dirname(os.__file__), *map(sysconfig.get_path, ("stdlib", "platstdlib", "scripts")))
    return tuple(os.path.join(folder, "") for folder in (*folders, os.path.join(sys.base_prefix, "DLLs")))


@cache
def find_local_installs() -> tuple[str, ...]:
    """The packages that came from a folder or a file, as with `pip install .`, and not from an index."""
    found: set[str] = set()
    for folder in (Path(each) for each in sys.path if str(each).endswith("-packages")):
        for origin in folder.glob("*.dist-info/direct_url.json"):
            with suppress(OSError, ValueError):
                if "file://" in origin.read_text("utf-8"):
                    rows = csv.reader(origin.with_name("RECORD").read_text("utf-8").splitlines())
                    tops = {row[0].partition("/")[0] for row in rows if row and row[0].endswith(".py")} - {".."}
                    found.update(os.path.join(folder, top, "") for top in tops)
    return tuple(found)


def is_of_python(path: str) -> bool:
    is_installed = "site-packages" in path or "dist-packages" in path
    return path.startswith("<frozen") or (not is_installed and (path + os.sep).startswith(_folders_of_python()))


def is_own(path: str) -> bool:
    """Whether the file is the project's: not Python's, not potato-xdist's, and not a library's from an index."""
    if path.startswith(OURS):
        return False
    if "site-packages" in path or "dist-packages" in path:
        return (path + os.sep).startswith(find_local_installs())
    return not is_of_python(path)


def own_modules() -> dict[str, str]:
    """The file of each that is imported, by its name."""
    found = {}
    for name, module in list(sys.modules.items()):
        with suppress(AttributeError, KeyError, TypeError):
            path = object.__getattribute__(module, "__dict__")["__file__"]  # getattr would wake a lazy module
            if is_own(path) and not name.startswith(("__", "sitecustomize")) and os.path.isfile(path):
                found[name] = os.path.abspath(path)
    return found


_OF_THE_SYSTEM = tuple(
    f"/{name}/" for name in ("proc", "sys", "dev", "etc", "run", "bin", "lib", "usr/share", "usr/lib")
)
_SHARED_BY_ALL = ("/tmp", "/var", "/var/tmp", "/var/log", "/usr", "/opt", "/srv", "/mnt", "/media", "/home")
_OF_LOGINS = frozenset({".ssh", ".aws", ".azure", ".kube", ".docker", "gcloud", ".netrc", ".pgpass"})


def is_of_the_system(path: str) -> bool:
    return (path + "/").startswith(_OF_THE_SYSTEM)


class Places:
    def __init__(self, root: Path) -> None:
        """`root` is pytest's rootdir."""
        self.root = root
        self.checkout = next((each for each in (root, *root.parents) if (each / ".git").exists()), root)
        self._home = Path(os.path.expanduser("~"))
        # To call tempfile.gettempdir() would fix its answer before conftest.py could set TMPDIR.
        self._temporary = Path(next(filter(None, map(os.environ.get, ("TMPDIR", "TEMP", "TMP"))), "/tmp"))

    def name(self, path: str) -> str:
        """A name that finds the file again from a checkout in another folder, and doesn't tell who the user is.

        From /builds/7/bot, a file beside the checkout is ../data/kb.json. Others are ~/kb.json and /data/kb.json.
        """
        name = relative_path(path, self.root)
        if not name.startswith("../") or Path(path).is_relative_to(self.checkout):
            return name
        shared = Path(os.path.commonpath([path, self.checkout]))
        if Path(path).is_relative_to(self._home) and shared in self._home.parents:
            return "~/" + relative_path(path, self._home)
        return Path(path).as_posix() if shared == shared.parent else name

    def path(self, name: str) -> str:
        return os.path.normpath(self._home / name[2:] if name.startswith("~/") else self.root / name)

    def may_be_input(self, path: str) -> bool:
        """It is not the system's, not a folder that everything lies in, and not a place for secrets."""
        if Path(path).is_relative_to(self.checkout):
            return Path(path) not in (self.root, *self.root.parents)
        too_wide = {*self.checkout.parents, self._home, self._temporary, *map(Path, _SHARED_BY_ALL)}
        if is_of_the_system(path) or Path(path) in too_wide:
            return False
        return not self.may_hold_secrets(path)

    def may_hold_secrets(self, path: str) -> bool:
        """Tell whether the path is outside the checkout and named like a place for secrets, as ~/.aws/config is."""
        if Path(path).is_relative_to(self.checkout):
            return False
        return any(piece in _OF_LOGINS or is_secret_name(piece) for piece in self.name(path).split("/"))

    def is_scratch(self, path: str) -> bool:
        """It lies in the temporary folder, and not together with a checkout that is there too."""
        if not Path(path).is_relative_to(self._temporary):
            return False
        top = self._temporary.joinpath(*Path(path).relative_to(self._temporary).parts[:1])
        return not self.checkout.is_relative_to(top)


_NAME = re.compile(r"[A-Z][A-Z0-9_]+")
_REFERENCE = re.compile(r"\$\{?(\w+)")


def is_the_projects(name: str | None, callers: Sequence[CodeType]) -> bool:
    """The project's code made this lookup, or gave the name to a library that did. Without a name, it is a copy."""
    own = [code for code in callers if is_own(code.co_filename) and not code.co_filename.startswith("<")]
    if name is None:
        return callers[0] in own
    outside_python = next((code for code in callers if not is_of_python(code.co_filename)), None)
    return outside_python in own or any(name in code.co_consts for code in own)


def spelled_out(texts: Iterable[str]) -> Iterator[str]:
    """The names and prefixes among a module's strings, which may be looked up in a copy of the environment."""
    names = (text for text in texts if _NAME.fullmatch(text) and without_secrets(text) == text)
    return (f"{name}*" if name.endswith("_") else name for name in names)


def referred_to(values: Iterable[str]) -> Iterator[str]:
    """As in MODEL=gpt-${SIZE}."""
    return (name.upper() for value in values for name in _REFERENCE.findall(value))


def of_settings_classes(known: set[type]) -> Iterator[str]:
    """Those that the project's pydantic-settings classes read. It skips the classes in `known`, and adds to it."""
    base = getattr(sys.modules.get("pydantic_settings"), "BaseSettings", None)
    classes: list[Any] = [base] if base else []
    for each in classes:  # which grows
        classes += each.__subclasses__()
        if each not in known and is_own(getattr(sys.modules.get(each.__module__), "__file__", None) or "<frozen"):
            yield from map(str.upper, _names_of_fields(each))
        known.add(each)


def _names_of_fields(settings: Any) -> Iterator[str]:
    prefix, nesting = settings.model_config.get("env_prefix", ""), settings.model_config.get("env_nested_delimiter")
    for name, field in settings.model_fields.items():
        aliases = getattr(field.validation_alias, "choices", [field.validation_alias])
        spellings = [getattr(alias, "path", [alias])[0] for alias in aliases if alias]
        for spelling in (*spellings, *(prefix + each for each in (name, *spellings))):
            yield spelling
            if nesting:
                yield f"{spelling}{nesting}*"


_TEXT = re.compile(r"""["]{3}.*?["]{3}|[']{3}.*?[']{3}|"[^"\n]*"|'[^'\n]*'|#[^\n]*""", re.DOTALL)
_PATH = re.compile(r"[\w./-]+")
_MOST_BY_SUFFIX = 100  # files in one folder


def mentioned(modules: Collection[str], checkout: Path, is_wanted: Callable[[str], bool]) -> Iterator[tuple[str, bool]]:
    """Each file, and whether it is named in full. The modules' strings must hold every piece of its path.

    The path may start from the checkout, the current folder, or a folder that holds a module. In a folder that is
    named, a suffix stands for its files, as in "outputs/*.parquet". A log is taken for an output.
    """
    texts = {text for module in modules for text in texts_in(module)}
    yield from ((text, True) for text in texts if _is_a_file_elsewhere(text))
    words = {word for text in texts for word in (text, *text.split("/"))}
    starts = _starts(modules, checkout)
    folders, seen = list(starts), set()
    for folder in folders:  # which grows
        real = os.path.realpath(folder)
        if real in seen:
            continue
        seen.add(real)
        with suppress(OSError):
            paths = {name: os.path.join(folder, name) for name in os.listdir(folder) if not name.endswith(".log")}
            named = [path for name, path in paths.items() if name in words and is_wanted(path)]
            folders += filter(os.path.isdir, named)
            yield from ((path, True) for path in named if os.path.isfile(path))
            alike = [path for name, path in paths.items() if (os.path.splitext(name)[1] or None) in words]
            if folder not in starts and len(alike) <= _MOST_BY_SUFFIX:
                yield from ((path, False) for path in alike if is_wanted(path))


def mentioned_in(folder: str, modules: Collection[str]) -> Iterator[str]:
    """The files whose path from this folder is a whole string, as in `read_csv(DATA_DIR / "kb.csv")`."""
    strings = {text.lstrip("/") for module in modules for text in _strings_in(module) if ".." not in text}
    return filter(os.path.isfile, _paths_from(folder, strings))


def named_folders(modules: Collection[str], checkout: Path, is_wanted: Callable[[str], bool]) -> set[str]:
    """The folders whose path is a whole string, as in `PersistentClient("./index")`. A word of a sentence names none.

    The path starts where that of a file may, or from another such folder, as in `ROOT / "agent" / "index"`.
    """
    strings = {text for module in modules for text in _strings_in(module) if text.strip("./")}
    strings |= {os.path.expanduser(text) for text in strings if text.startswith("~/")}
    found: set[str] = set()
    starts = list(_starts(modules, checkout))
    seen = set(map(os.path.realpath, starts))
    for start in starts:  # which grows
        for path in _paths_from(start, strings):
            if os.path.isdir(path) and is_wanted(path):
                found.add(path)
                if (real := os.path.realpath(path)) not in seen:
                    seen.add(real)
                    starts.append(path)
    return found


@cache
def texts_in(module: str) -> frozenset[str]:
    """Its strings, and the words and paths in them."""
    strings = _strings_in(module)
    return strings.union(_PATH.findall(" ".join(strings)))


@cache
def _strings_in(module: str) -> frozenset[str]:
    try:
        source = Path(module).read_text("utf-8", "replace")
    except OSError:
        return frozenset()
    return frozenset(each.strip("\"'") for each in _TEXT.findall(source) if not each.startswith("#"))


def _is_a_file_elsewhere(text: str) -> bool:
    return os.path.isabs(text) and not is_of_the_system(text) and os.path.isfile(text)


def _paths_from(folder: str, strings: Iterable[str]) -> list[str]:
    """The strings that may be paths from this folder, as such. One listing spares a look-up for each of the others."""
    try:
        first_pieces = {*os.listdir(folder), "", ".", ".."}
    except OSError:
        return []
    likely = (text for text in strings if text.partition("/")[0] in first_pieces or os.path.isabs(text))
    return [os.path.normpath(os.path.join(folder, text)) for text in likely]


def _starts(modules: Collection[str], checkout: Path) -> set[str]:
    """The folders that a relative path in these modules may start from."""
    above = {str(folder) for module in modules for folder in _folders_above(Path(module), checkout)}
    return above | {str(checkout), os.getcwd()}


def _folders_above(module: Path, checkout: Path) -> Iterable[Path]:
    return [module.parent, *(folder for folder in module.parents if folder.is_relative_to(checkout))]
