"""Works out the conditions of the job that is about to start."""

import os
import platform
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from potato_xdist.codec import digest
from potato_xdist.provenance import files, git, packages, variables
from potato_xdist.provenance.conditions import Conditions
from potato_xdist.provenance.kinds import Kind, always_counts, kind_of
from potato_xdist.provenance.source import Source
from potato_xdist.provenance.values import value_digest
from potato_xdist.text import escape_surrogates

_SEARCHED_BY_A_PART = 3_000_000  # bytes of source
_SEARCHED_TO_RESUME = 50_000_000
_SLACK = 0.25  # seconds
_SLACK_FOR_DATA = 10  # a test may keep such a file open, and write to it as it goes


class Given(NamedTuple):
    """The settings that pytest was started with."""

    environment: Mapping[str, str]
    options: Mapping[str, object]
    ini: Mapping[str, object]
    folder: Path  # that it was started in
    may_differ: Sequence[str]


class Survey:
    """Looks at this job's code and settings."""

    def __init__(self, project: files.Project, given: Given, is_part: bool) -> None:
        root = project.root
        environment = variables.candidates(given.environment)
        options = {name: value for name, value in given.options.items() if not variables.is_never_compared(name, value)}
        ini = {name: value for name, value in given.ini.items() if not variables.is_never_compared(name, value)}
        from_files = {
            f"{name} in {project.name(path)}": value
            for path in variables.env_files(root, {given.folder, *(path.parent for path in project.used)})
            for name, value in variables.candidates(variables.read_env_file(path)).items()
        }
        # In --prompt=/tmp/new.txt, the file matters as much as its name.
        of_models = [value for name, value in environment.items() if variables.looks_like_model_setting(name)]
        texts = [*of_models, *from_files.values(), *_texts([*options.values(), *ini.values()])]
        secrets = [value for name, value in {**given.environment, **given.options}.items() if variables.is_secret(name)]
        secrets = [value for value in secrets if kind_of(str(value)) is not Kind.PROMPT]  # PROMPT_KEY=prompts/a.txt
        used = {*project.used, *_files(texts, given.folder)}
        skipped = {*project.skipped, *_files(_texts(secrets), given.folder)}

        status = git.status(root)
        found = files.scan(replace(project, used=used, skipped=skipped), status)
        untracked = found.untracked & found.digests.keys()
        essential = {name for name in untracked if name in found.used or kind_of(name) is Kind.PROMPT}
        self._root, self._paths, self._texts = root, found.paths.values(), [*texts, *environment.values()]
        self._found = found

        def digests(values: Mapping[str, object]) -> dict[str, str]:
            return {
                escape_surrogates(name): digest(value)
                if variables.is_plain_key(name.partition(" ")[0], value)
                else value_digest(value, root)
                for name, value in values.items()
            }

        self.conditions = Conditions(
            tree=status.tree,
            place=digest([escape_surrogates(platform.node()), escape_surrogates(str(root)), str(root.stat().st_ino)]),
            files=found.digests,
            edited=sorted(found.edited),
            essential=sorted(essential),
            programs=sorted(name for name in untracked - essential if kind_of(name) is Kind.PROGRAM),
            written=sorted(found.written),
            is_whole=found.is_whole,
            options=digests(options),
            ini=digests(ini),
            variables=digests(environment),
            env_files=digests(from_files),
            packages={name: digest(version) for name, version in packages.installed().items()},
            may_differ=list(given.may_differ),
        )
        if is_part:
            source = self.source(_SEARCHED_BY_A_PART)
            data = [name for name in found.digests if not always_counts(name)]
            named = [*filter(source.names_variable, self.conditions.variables), *filter(source.names_file, data)]
            self.conditions.named = sorted(named)

    def edited_after(self, last_alive: float) -> set[str]:
        """The files that changed after a run's last sign of life, and after any run last wrote them."""
        edited = set()
        for name, path in self._found.paths.items():
            slack = _SLACK_FOR_DATA if kind_of(name) >= Kind.DATA else _SLACK
            with suppress(OSError):
                if path.stat().st_mtime > max(last_alive, self._found.written.get(name, 0)) + slack:
                    edited.add(name)
        return edited

    def source(self, max_bytes: int = _SEARCHED_TO_RESUME) -> Source:
        return Source(self._root, self._paths, self._texts, max_bytes)


def _files(texts: Iterable[str], folder: Path) -> set[Path]:
    return {Path(os.path.abspath(folder / text)) for text in texts if os.path.isfile(folder / text)}


def _texts(values: Sequence[object]) -> Iterator[str]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _texts(value)
        elif isinstance(value, str | Path):
            yield str(value)
