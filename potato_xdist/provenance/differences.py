"""Lists what differs between the conditions of jobs."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from potato_xdist.portable import command_line
from potato_xdist.provenance import files, packages, variables
from potato_xdist.provenance.conditions import Conditions
from potato_xdist.provenance.kinds import always_counts
from potato_xdist.provenance.source import Source
from potato_xdist.text import listing


class Difference(NamedTuple):
    what: str
    name: str

    def __str__(self) -> str:
        return f"the {self.what} {self.name}"


def since(earlier: Conditions, now: Conditions, source: Source) -> list[Difference]:
    """What forbids resuming the earlier job."""
    both = (earlier, now)
    found = set(_differences(both, source.names_variable, source.names_file))
    if earlier.place == now.place:
        found.update(Difference("file", name) for name in _lacking(both, lambda job: job.programs))
    for name in _unequal([job.packages for job in both], absence_counts=False):
        if packages.provides(name, source.imports):
            found.add(Difference("package", name))
    return sorted(found)


def between_parts(parts: Sequence[Conditions]) -> list[Difference]:
    """What forbids merging these parts."""
    named = {name for part in parts for name in part.named}
    return sorted(set(_differences(parts, named.__contains__, named.__contains__)))


def not_allowed(differences: Sequence[Difference], may_differ: Collection[str]) -> list[Difference]:
    return [each for each in differences if not _is_allowed(each, may_differ)]


def _is_allowed(difference: Difference, may_differ: Collection[str]) -> bool:
    """An option may go without its dashes, a variable of a .env file without the file, and a folder for its files."""
    name = difference.name.lstrip("-")
    spellings = {name, name.partition(" in ")[0], name.rpartition(" in ")[2], name.removeprefix(files.OUTSIDE)}
    patterns = [pattern.lstrip("-").removeprefix("./").rstrip("/") for pattern in may_differ]
    return any(
        each == pattern or fnmatchcase(each, pattern) or fnmatchcase(each, f"{pattern}/*")
        for each in spellings
        for pattern in patterns
    )


def describe(differences: Sequence[Difference]) -> str:
    return listing([*map(str, differences)])


def how_to_allow(differences: Sequence[Difference], flag: str, when: str = "that can't change a score") -> str:
    names = dict.fromkeys(name.partition(" in ")[0] if what == "variable" else name for what, name in differences)
    flags = command_line(f"{flag}={name}" for name in list(names)[:3])
    return f"If {when}, add {flags}{' and so on (globs work)' if len(names) > 3 else ''}"


def _differences(
    jobs: Sequence[Conditions], names_variable: Callable[[str], bool], names_file: Callable[[str], bool]
) -> Iterator[Difference]:
    if len({job.tree for job in jobs} - {""}) > 1:  # though the CI's variable gave them one commit
        yield Difference("commit at", "HEAD")
    for name in _unequal([job.options for job in jobs]):
        yield Difference("option", name)
    # A key is unknown to a job that didn't load the conftest.py that declares it.
    for name in _unequal([job.ini for job in jobs], absence_counts=False):
        yield Difference("ini key", name)
    for name in _unequal([job.variables for job in jobs]):
        if variables.looks_like_model_setting(name) or names_variable(name):
            yield Difference("variable", name)
    for name in _unequal([job.env_files for job in jobs]):
        yield Difference("variable", name)

    # On separate runners, a data file that nothing names is the runner's own.
    in_one_folder = len({job.place for job in jobs}) == 1
    written, edited = {name for job in jobs for name in job.written}, {name for job in jobs for name in job.edited}
    for name in _unequal([job.files for job in jobs], absence_counts=False) - written:
        if in_one_folder or name in edited or always_counts(name) or names_file(name):
            yield Difference("file", name)
    for name in edited - written:
        if any(job.tree and name not in job.files for job in jobs):
            yield Difference("file", name)
    for name in _lacking(jobs, lambda job: job.essential):
        yield Difference("file", name)


def _unequal(tables: Sequence[Mapping[str, str]], absence_counts: bool = True) -> set[str]:
    absent = set() if absence_counts else {None}
    return {name for name in set().union(*tables) if len({table.get(name) for table in tables} - absent) > 1}


def _lacking(jobs: Sequence[Conditions], get: Callable[[Conditions], list[str]]) -> set[str]:
    """Files that one job had, and that another would have listed if it had had them."""
    lacking: set[str] = set()
    for tree in {job.tree for job in jobs}:
        alike = [job for job in jobs if job.tree == tree]
        names = {name for job in alike for name in get(job)}
        lacking.update(name for job in alike if job.is_whole for name in names - job.files.keys())
    return lacking.difference(*(job.written for job in jobs))
