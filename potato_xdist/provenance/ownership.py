"""This module decides what belongs to the project, and so counts when two jobs are compared.

It has four sections: which code is the project's, which places may hold its inputs, which variables it looks up, and
which files its modules name.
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
from typing import Any, NamedTuple

from potato_xdist.secrets.in_errors import without_secrets
from potato_xdist.secrets.names import is_secret_name
from potato_xdist.util.files import relative_path

OUR_FOLDER = os.path.join(Path(__file__).parents[1], "")  # potato-xdist's own, with a closing slash

_FOLDERS_OF_THE_SYSTEM = tuple(
    f"/{name}/" for name in ("proc", "sys", "dev", "etc", "run", "bin", "lib", "usr/share", "usr/lib")
)
_SHARED_FOLDERS = ("/tmp", "/var", "/var/tmp", "/var/log", "/usr", "/opt", "/srv", "/mnt", "/media", "/home")
_PLACES_OF_LOGINS = frozenset({".ssh", ".aws", ".azure", ".kube", ".docker", "gcloud", ".netrc", ".pgpass"})

_VARIABLE_NAME = re.compile(r"[A-Z][A-Z0-9_]+")
_REFERENCE_TO_A_VARIABLE = re.compile(r"\$\{?(\w+)")
_LOOKUP = re.compile(r"\b(?:environb?|getenvb?|expandvars)\b")
_LOOKUP_BY_A_PLAIN_NAME = re.compile(
    r"""\b(?:environ\[|environ\.\w+\(|getenv\()\s*["']\w+["']\s*[,\])]|["']\w+["'] (?:not )?in os\.environ\b"""
)
_STRING_OR_COMMENT = re.compile(r"""["]{3}.*?["]{3}|[']{3}.*?[']{3}|"[^"\n]*"|'[^'\n]*'|#[^\n]*""", re.DOTALL)
_WORD_OR_PATH = re.compile(r"[\w./-]+")
_MOST_BY_SUFFIX = 100  # files in one folder


# Which code is the project's


def is_own(path: str) -> bool:
    """Tell whether the file is the project's: not Python's, not potato-xdist's, and not a library's from an index."""
    if path.startswith(OUR_FOLDER):
        return False
    if "site-packages" in path or "dist-packages" in path:
        return (path + os.sep).startswith(find_local_installs())
    return not is_of_python(path)


def is_of_python(path: str) -> bool:
    """Tell whether the file is part of Python itself, as the standard library is."""
    is_installed = "site-packages" in path or "dist-packages" in path
    return path.startswith("<frozen") or (not is_installed and (path + os.sep).startswith(_folders_of_python()))


def own_modules() -> dict[str, str]:
    """Return the file of each of the project's modules that is imported, by the module's name."""
    files = {}
    for name, module in list(sys.modules.items()):
        try:  # There may be thousands of modules, and `suppress` would double the time.
            path = object.__getattribute__(module, "__dict__")["__file__"]  # `getattr` would wake a lazy module.
            if is_own(path) and not name.startswith(("__", "sitecustomize")) and os.path.isfile(path):
                files[name] = os.path.abspath(path)
        except (AttributeError, KeyError, TypeError):
            continue
    return files


@cache
def find_local_installs() -> tuple[str, ...]:
    """Return the paths of the packages that came from a folder or a file, as with `pip install .`."""
    paths: set[str] = set()
    for folder in (Path(entry) for entry in sys.path if str(entry).endswith("-packages")):
        for origin in folder.glob("*.dist-info/direct_url.json"):
            with suppress(OSError, ValueError):
                if "file://" in origin.read_text("utf-8"):
                    names = _top_level_names(origin.with_name("RECORD"))
                    paths.update(os.path.join(folder, name, "") for name in names)
    return tuple(paths)


def _top_level_names(record: Path) -> set[str]:
    """Return the packages and modules that a RECORD file of pip's lists."""
    rows = csv.reader(record.read_text("utf-8").splitlines())
    return {row[0].partition("/")[0] for row in rows if row and row[0].endswith(".py")} - {".."}


@cache
def _folders_of_python() -> tuple[str, ...]:
    folders = (os.path.dirname(os.__file__), *map(sysconfig.get_path, ("stdlib", "platstdlib", "scripts")))
    return tuple(os.path.join(folder, "") for folder in (*folders, os.path.join(sys.base_prefix, "DLLs")))


# Which places may hold the project's inputs


class Places:
    """`Places` know where the checkout lies, which paths may hold its inputs, and what shards call a file."""

    def __init__(self, root: Path) -> None:
        """`root` is pytest's rootdir."""
        self.root = root
        self.checkout = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
        self._home = Path(os.path.expanduser("~"))
        # To call tempfile.gettempdir() would fix its answer before conftest.py could set TMPDIR.
        given = (os.environ.get(name) for name in ("TMPDIR", "TEMP", "TMP"))
        self._temporary = Path(next(filter(None, given), "/tmp"))

    def name(self, path: str) -> str:
        """Return a name that finds the file again from a checkout in another folder, and doesn't tell who the user is.

        From /builds/7/bot, a file beside the checkout is ../data/kb.json. Others are ~/kb.json and /data/kb.json.
        """
        relative = relative_path(path, self.root)
        if not relative.startswith("../") or Path(path).is_relative_to(self.checkout):
            return relative
        shared = Path(os.path.commonpath([path, self.checkout]))
        if Path(path).is_relative_to(self._home) and shared in self._home.parents:
            return "~/" + relative_path(path, self._home)
        shares_only_the_top = shared == shared.parent
        return Path(path).as_posix() if shares_only_the_top else relative

    def path(self, name: str) -> str:
        """Return the absolute path of what `name` gave."""
        return os.path.normpath(self._home / name[2:] if name.startswith("~/") else self.root / name)

    def may_be_input(self, path: str) -> bool:
        """Tell whether the path is not the system's, a folder that everything lies in, or a place for secrets."""
        if Path(path).is_relative_to(self.checkout):
            return Path(path) not in (self.root, *self.root.parents)
        too_wide = {*self.checkout.parents, self._home, self._temporary, *map(Path, _SHARED_FOLDERS)}
        if _is_of_the_system(path) or Path(path) in too_wide:
            return False
        return not self.may_hold_secrets(path)

    def may_hold_secrets(self, path: str) -> bool:
        """Tell whether the path is outside the checkout and named like a place for secrets, as ~/.aws/config is."""
        if Path(path).is_relative_to(self.checkout):
            return False
        return any(piece in _PLACES_OF_LOGINS or is_secret_name(piece) for piece in self.name(path).split("/"))

    def is_scratch(self, path: str) -> bool:
        """Tell whether the path lies in the temporary folder, and not together with a checkout that is there too."""
        # With the checkout /tmp/job/bot, /tmp/download/kb.json is scratch, and /tmp/job/data/kb.json is not.
        if not Path(path).is_relative_to(self._temporary):
            return False
        top = self._temporary.joinpath(*Path(path).relative_to(self._temporary).parts[:1])
        return not self.checkout.is_relative_to(top)


def _is_of_the_system(path: str) -> bool:
    return (path + "/").startswith(_FOLDERS_OF_THE_SYSTEM)


# Which variables the project looks up


def is_own_lookup(name: str | None, callers: Sequence[CodeType]) -> bool:
    """Tell whether the project's code looked up this variable, or gave its name to a library that did.

    `callers` are the functions that asked, innermost first. Without a name, the whole environment was copied.
    """
    # agent.py calls a library's `config("DEPTH")`, which looks up DEPTH and its own LIB_DEBUG. Only DEPTH is among the
    # constants of agent.py's function, so only DEPTH counts.
    own = [code for code in callers if is_own(code.co_filename) and not code.co_filename.startswith("<")]
    if name is None:
        return callers[0] in own
    first_outside_python = next((code for code in callers if not is_of_python(code.co_filename)), None)
    return first_outside_python in own or any(name in code.co_consts for code in own)


def variables_within_reach(modules: Collection[str], names: Collection[str]) -> list[str]:
    """Return those of the variables that these modules may have looked up while nobody watched.

    If every look-up is like `os.getenv("INDEX_DIR")`, they can reach only the names that they spell, and JAVA_HOME is
    out of reach. One look-up such as `os.getenv(prefix + "_DIR")` or `dict(os.environ)` can reach any name.
    """
    for module in modules:
        if _LOOKUP.search(_LOOKUP_BY_A_PLAIN_NAME.sub("", _source_of(module))):
            return list(names)
    spelled = {text.upper() for module in modules for text in texts_in(module)}
    return [name for name in names if name.upper() in spelled]


def variables_among(texts: Iterable[str]) -> Iterator[str]:
    """Yield the texts that may be looked up in a copy of the environment. "TOOL_" gives the prefix TOOL_*."""
    for text in texts:
        if _VARIABLE_NAME.fullmatch(text) and without_secrets(text) == text:
            yield f"{text}*" if text.endswith("_") else text


def variables_in_commands(modules: Collection[str]) -> set[str]:
    """Return the variables that the modules' strings leave to a shell, such as DATA_DIR in "cat $DATA_DIR/kb.txt"."""
    commands = (text for module in modules for text in _strings_in(module) if "$" in text)
    names = {name for command in commands for name in _REFERENCE_TO_A_VARIABLE.findall(command)}
    return set(variables_among(names))


def variables_referred_to(values: Iterable[str]) -> Iterator[str]:
    """Yield the variables that the values of a .env file refer to, such as SIZE in MODEL=gpt-${SIZE}."""
    return (name.upper() for value in values for name in _REFERENCE_TO_A_VARIABLE.findall(value))


def variables_of_settings_classes(known: set[type]) -> Iterator[str]:
    """Yield the variables that the project's pydantic-settings classes read.

    The classes in `known` are skipped, and the others are added to it.
    """
    base = getattr(sys.modules.get("pydantic_settings"), "BaseSettings", None)
    classes: list[Any] = [base] if base else []
    for settings_class in classes:  # The list grows as the loop runs.
        classes += settings_class.__subclasses__()
        if settings_class not in known and _is_own_class(settings_class):
            yield from map(str.upper, _variables_of_fields(settings_class))
        known.add(settings_class)


def _is_own_class(defined: type) -> bool:
    file = getattr(sys.modules.get(defined.__module__), "__file__", None)
    return is_own(file) if file else False


def _variables_of_fields(settings_class: Any) -> Iterator[str]:
    # With env_prefix="bot_", the field `region` with the alias WHERE gives WHERE, bot_region and bot_WHERE. With
    # env_nested_delimiter="__", each also gives a prefix, such as bot_region__*.
    prefix = settings_class.model_config.get("env_prefix", "")
    delimiter = settings_class.model_config.get("env_nested_delimiter")
    for name, field in settings_class.model_fields.items():
        # An alias is a string, an `AliasPath`, or an `AliasChoices` of those.
        choices = getattr(field.validation_alias, "choices", [field.validation_alias])
        aliases = [getattr(choice, "path", [choice])[0] for choice in choices if choice]
        prefixed = [prefix + spelling for spelling in (name, *aliases)]
        for variable in (*aliases, *prefixed):
            yield variable
            if delimiter:
                yield f"{variable}{delimiter}*"


# Which files the project's modules name. Native code and subprocesses may read those unseen.


class MentionedFile(NamedTuple):
    """A `MentionedFile` is a file that the strings of the project's modules name."""

    path: str
    is_named_in_full: bool  # and not only by its suffix


def mentioned_files(
    modules: Collection[str], checkout: Path, is_wanted: Callable[[str], bool]
) -> Iterator[MentionedFile]:
    """Yield each file for which the modules' strings hold every piece of the path.

    The path may start from the checkout, the current folder, or a folder that holds a module.
    """
    # `HERE / "outputs" / "table.parquet"` names outputs/table.parquet in full. "ls outputs/*.parquet" names every
    # .parquet file in outputs by its suffix. A suffix alone names nothing in a folder where a path starts.
    texts = {text for module in modules for text in texts_in(module)}
    yield from (MentionedFile(text, True) for text in texts if _is_absolute_path_of_a_file(text))
    words = {word for text in texts for word in (text, *text.split("/"))}
    starts = _starting_folders(modules, checkout)
    folders = list(starts)
    visited = set()
    for folder in folders:  # The list grows as the loop runs.
        real_folder = os.path.realpath(folder)
        if real_folder in visited:  # Links may form a loop.
            continue
        visited.add(real_folder)
        with suppress(OSError):
            # A log is taken for an output.
            paths = {name: os.path.join(folder, name) for name in os.listdir(folder) if not name.endswith(".log")}
            named = [path for name, path in paths.items() if name in words and is_wanted(path)]
            folders += filter(os.path.isdir, named)
            yield from (MentionedFile(path, True) for path in named if os.path.isfile(path))
            by_suffix = [path for name, path in paths.items() if (os.path.splitext(name)[1] or None) in words]
            if folder not in starts and len(by_suffix) <= _MOST_BY_SUFFIX:
                yield from (MentionedFile(path, False) for path in by_suffix if is_wanted(path))


def files_mentioned_in(folder: str, modules: Collection[str]) -> Iterator[str]:
    """Yield the files whose path from this folder is a whole string, as in `read_csv(DATA_DIR / "kb.csv")`."""
    strings = {text.lstrip("/") for module in modules for text in _strings_in(module) if ".." not in text}
    return filter(os.path.isfile, _paths_from(folder, strings))


def mentioned_folders(modules: Collection[str], checkout: Path, is_wanted: Callable[[str], bool]) -> set[str]:
    """Return the folders whose path is a whole string, as in `PersistentClient("./index")`.

    A word of a sentence names none. The path starts where that of a file may, or from another such folder, as in
    `ROOT / "agent" / "index"`.
    """
    strings = {text for module in modules for text in _strings_in(module) if text.strip("./")}
    strings |= {os.path.expanduser(text) for text in strings if text.startswith("~/")}
    found: set[str] = set()
    starts = list(_starting_folders(modules, checkout))
    visited = set(map(os.path.realpath, starts))
    for start in starts:  # The list grows as the loop runs.
        for path in _paths_from(start, strings):
            if not (os.path.isdir(path) and is_wanted(path)):
                continue
            found.add(path)
            real_path = os.path.realpath(path)
            if real_path not in visited:
                visited.add(real_path)
                starts.append(path)
    return found


@cache
def texts_in(module: str) -> frozenset[str]:
    """Return the strings in a module's source, and the words and paths inside them."""
    strings = _strings_in(module)
    return strings.union(_WORD_OR_PATH.findall(" ".join(strings)))


@cache
def _strings_in(module: str) -> frozenset[str]:
    matches = _STRING_OR_COMMENT.findall(_source_of(module))
    return frozenset(match.strip("\"'") for match in matches if not match.startswith("#"))


def _source_of(module: str) -> str:
    try:
        return Path(module).read_text("utf-8", "replace")
    except OSError:
        return ""


def _is_absolute_path_of_a_file(text: str) -> bool:
    return os.path.isabs(text) and not _is_of_the_system(text) and os.path.isfile(text)


def _paths_from(folder: str, strings: Iterable[str]) -> list[str]:
    """Return the absolute path for each string that may be a path from this folder."""
    try:
        first_pieces = {*os.listdir(folder), "", ".", ".."}  # One listing spares a look-up for most strings.
    except OSError:
        return []
    likely = (text for text in strings if text.partition("/")[0] in first_pieces or os.path.isabs(text))
    return [os.path.normpath(os.path.join(folder, text)) for text in likely]


def _starting_folders(modules: Collection[str], checkout: Path) -> set[str]:
    """Return the folders that a relative path in these modules may start from."""
    folders = {str(checkout), os.getcwd()}
    for module in map(Path, modules):
        folders.add(str(module.parent))
        folders.update(str(folder) for folder in module.parents if folder.is_relative_to(checkout))
    return folders
