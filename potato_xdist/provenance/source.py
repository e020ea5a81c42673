"""Searches the project's source for the variables, files and packages that it names."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePosixPath

from potato_xdist.provenance import git
from potato_xdist.provenance.kinds import PROGRAMS, SETTINGS

_MAX_FILE = 500_000  # bytes; more is generated code
_BYTES_A_FILE = 2_000  # what opening one is worth

_QUOTED = re.compile(r"""["'](\w+)(?=["'{])""")
_EXPANDED = re.compile(r"(?:\$\{?|env[.:]|environ/)([A-Z_][A-Z0-9_]*)")  # in a shell, JavaScript or YAML
_PREFIX = re.compile(r"""env(?:var)?_prefix["']?\s*[=:]\s*["'](\w+)""")
_SETTINGS_CLASS = re.compile(r"^([ \t]*)class \w+\([^)]*Settings[^)]*\):.*\n((?:\1[ \t].*\n|\s*\n)*)", re.MULTILINE)
_FIELD = re.compile(r"""^\s+(\w+)\s*:|["'](\w+)["']""", re.MULTILINE)  # or its alias
_IMPORT = re.compile(r"^[ \t]*(?:from (\w+)[\w.]* import|import ([\w., ]+))", re.MULTILINE)


class Source:
    """Reads nothing until it is asked."""

    def __init__(self, root: Path, files: Iterable[Path], given: Iterable[str], max_bytes: int) -> None:
        """`files` are read first, and then those that git tracks. `given` are the values of settings."""
        self._root, self._files, self._given, self._max_bytes = root, files, given, max_bytes

    def names_variable(self, name: str) -> bool:
        exact, any_case, prefixes = self._variables
        return name in exact or name.lower().partition("__")[0] in any_case or name.lower().startswith(prefixes)

    def names_file(self, name: str) -> bool:
        """By its name, by a folder that it is in, or by its suffix, as in "*.txt"."""
        path = PurePosixPath(name)
        return not self._words.isdisjoint({*path.parts, path.suffix} - {"..", "..."})

    def names_hidden(self, name: str) -> bool:
        """As a part of a path, not as an attribute."""
        return name in self._hidden

    @cached_property
    def _hidden(self) -> set[str]:
        return set(re.findall(r"""["'/](\.[\w.-]+)(?=["'/])""", self._text))

    @cached_property
    def imports(self) -> set[str]:
        """Top-level modules, also those that are imported only as a test runs."""
        found = (each for module, several in _IMPORT.findall(self._text) for each in (module or several).split(","))
        return {re.split(r"\W", each.strip())[0] for each in found}

    @cached_property
    def _variables(self) -> tuple[set[str], set[str], tuple[str, ...]]:
        text = self._text
        exact = {*_QUOTED.findall(text), *_EXPANDED.findall(text)}
        # pydantic-settings reads each field of a class from the variable of that name, in any letter case.
        bodies = [body for _, body in _SETTINGS_CLASS.findall(text)] if "Settings" in text else []
        any_case = {(name or alias).lower() for body in bodies for name, alias in _FIELD.findall(body)}
        prefixes = [*_PREFIX.findall(text), *(word for word in exact if word.isupper() and word.endswith("_"))]
        return exact, any_case, tuple(prefix.lower() for prefix in prefixes)

    @cached_property
    def _words(self) -> set[str]:
        return set(re.findall(r"[\w.-]+", " ".join([self._text, *self._given])))

    @cached_property
    def _text(self) -> str:
        suffixes = PROGRAMS + SETTINGS
        tracked = git.tracked(self._root, [f"*{suffix}" for suffix in suffixes])
        nearest = sorted((name for name in tracked if not name.startswith(".")), key=lambda name: name.count("/"))
        paths = [*map(str, self._files), *(os.path.join(self._root, name) for name in nearest)]
        texts, left = [], self._max_bytes
        for path in islice(dict.fromkeys(paths), left // _BYTES_A_FILE):
            with suppress(OSError):
                if left > 0 and path.endswith(suffixes) and os.path.isfile(path) and os.path.getsize(path) < _MAX_FILE:
                    texts.append(Path(path).read_text("utf-8", "replace"))
                    left -= len(texts[-1])
        return "\n".join([*texts, ""])
