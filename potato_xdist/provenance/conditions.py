"""The code and the inputs that a job was seen to use, and how those of two jobs differ."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from potato_xdist.model.codec import digest
from potato_xdist.util.files import command_line
from potato_xdist.util.text import listing

IN_FILE = " in "  # shards name a variable of a .env file so: "NAME in .env"
ONLY_VARIABLES = "variables"  # the digest of a .env file that holds nothing else, or is absent
_WORDS_OF_A_MODEL = ("MODEL", "PROMPT", "TEMPERATURE", "BASE_URL")
# These change from one terminal or command to the next. They count only if the project's code is seen to look them up.
_OF_THE_SESSION = (
    r"_|SHLVL|OLDPWD|HISTFILE|PS1|TTY|GPG_TTY|STY|WINDOW|WINDOWID|DISPLAY|XAUTHORITY|COLORTERM|COLORFGBG|TMUX(_PANE)?"
    r"|SSH_(CLIENT|CONNECTION|TTY|AGENT_PID)|TERM_(SESSION_ID|PROGRAM|PROGRAM_VERSION)|WT_(SESSION|PROFILE_ID)"
    r"|SECURITYSESSIONID|LAUNCHINSTANCEID|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|WSL_INTEROP|DESKTOP_STARTUP_ID"
    r"|XDG_(SESSION_\w+|RUNTIME_DIR|VTNR)|DBUS_SESSION_BUS_ADDRESS"
    r"|(ITERM|GNOME_TERMINAL|KONSOLE|KITTY|ALACRITTY|WEZTERM|ZELLIJ|VSCODE|XPC|ATUIN|STARSHIP|DIRENV|_?P9K)_\w+"
    r"|POTATO_EVAL_\w+"
)


class Conditions(Struct, omit_defaults=True):
    """Names and digests, never a value. Files are named as `Places.name` says."""

    tree: str = ""  # git's id of the committed files
    files: dict[str, str] = {}
    edited: set[str] = set()  # of `files`, those that differ from the commit
    untracked: set[str] = field(default_factory=set, name="essential")  # those that git doesn't know
    # Every file that git neither knew nor ignored, read or not. None if that isn't known. Parts may differ in these.
    loose_files: dict[str, str] | None = None
    mentioned: set[str] = set()  # those that a module names
    written: set[str] = set()
    folders: set[str] = set()  # those that a setting names
    sought_env_files: bool = False  # so `files` has every .env file that the rootdir had
    options: dict[str, str] = {}  # the project's own, where they aren't the default
    ini: dict[str, str] = {}
    variables: dict[str, str] = {}  # as NAME, as PREFIX*, or as "NAME in .env"
    # A job that missed the look-ups of its imports has here the digest of every variable that it was started with.
    environment: dict[str, str] | None = None
    packages: dict[str, str] = {}
    may_differ: list[str] = []
    mixed: list[str] = []  # what was allowed to differ in this resume and in the ones before it
    named: set[str] = set()  # only in format 2: what its source named, as nothing was watched

    @property
    def is_edited(self) -> bool:
        """Whether the code differs from its commit."""
        return bool(self.tree and (self.edited | self.untracked) - self.written)

    @property
    def modules(self) -> set[str]:
        """The Python files that it loaded, as far as the other fields show."""
        return {name for name in self.files if name.endswith(".py")} - self.mentioned - self.edited - self.written

    def knows_env_file(self, name: str) -> bool:
        """Whether `variables` has all that this .env file set. One that was absent set nothing."""
        return name in self.files or (self.sought_env_files and "/" not in name)

    def add(self, seen: "Conditions") -> None:
        """Take in what another process of the job saw. A file that changed as the job ran equals no other."""
        for name, content in seen.files.items():
            known = self.files.setdefault(name, content)
            self.files[name] = content if known == content else digest([known, content])
        self.variables |= seen.variables
        if seen.environment is not None:
            self.environment = seen.environment
        self.mentioned |= seen.mentioned
        self.written |= seen.written
        self.folders |= seen.folders
        self.sought_env_files |= seen.sought_env_files

    def from_format_2(self) -> "Conditions":
        """It has every file and variable. Keep those that it compared."""
        kept = self.named | self.edited | self.untracked
        files = {name: content for name, content in self.files.items() if name in kept}
        variables = {name: value for name, value in self.variables.items() if name in kept or configures_a_model(name)}
        return replace(self, files=files, variables=variables)


class Difference(NamedTuple):
    what: str
    name: str

    def __str__(self) -> str:
        what = "list of files in" if self.what == "file" and self.name.endswith("/") else self.what
        return f"the {what} {self.name}"


def settings_digest(jobs: Collection[Conditions]) -> str:
    """Return one digest of the variables, options and ini keys of a run's jobs, however the run was split."""
    kinds = ([job.variables for job in jobs], [job.options for job in jobs], [job.ini for job in jobs])
    return digest([_in_any(each) for each in kinds])


def inputs_digest(jobs: Collection[Conditions]) -> str:
    """Return one digest of the jobs' commit, files, packages and settings."""
    written = {name for job in jobs for name in job.written}
    # The list of a folder changes as the run writes to it, and the other fields have what git sees there.
    outputs = {"./", *(name.rpartition("/")[0] + "/" for name in written)}
    read = [each for each in _in_any([job.files for job in jobs]) if each[0] not in outputs]
    loose = [each for each in _in_any([job.loose_files or {} for job in jobs]) if each[0] not in written]
    packages = _in_any([job.packages for job in jobs])
    return digest([sorted({job.tree for job in jobs}), read, loose, packages, settings_digest(jobs)])


def _in_any(digests: Sequence[dict[str, str]]) -> list[tuple[str, str]]:
    """A variable that is not set has an empty digest, and is left out."""
    return sorted({(name, value) for each in digests for name, value in each.items() if value})


def variable_digest(wanted: str, variables: Mapping[str, str]) -> str:
    """Of the variables of this name in any letter case, or with this start if it ends in *. Empty if none is set."""
    if wanted.endswith("*"):
        names = [name for name in variables if name.upper().startswith(wanted[:-1])]
    else:
        names = [name for name in variables if name.upper() == wanted]
    return digest(sorted((name, variables[name]) for name in names)) if names else ""


def is_of_the_session(name: str) -> bool:
    """Tell whether a shell, a terminal or potato-xdist itself owns this variable."""
    return bool(re.fullmatch(_OF_THE_SESSION, name.upper()))


def configures_a_model(name: str) -> bool:
    """Such a setting counts though nobody was seen to read it, as a subprocess or a library may."""
    return any(word in name.upper().replace("-", "_") for word in _WORDS_OF_A_MODEL)


def differences(first: Conditions, second: Conditions, written: Collection[str]) -> list[Difference]:
    """`written` has the files that any job of the run wrote."""
    found = {*_seen_by_one(first, second), *_seen_by_one(second, first)}
    if first.tree and second.tree and first.tree != second.tree:  # though the CI's variable gave them one commit
        found.add(Difference("commit at", "HEAD"))
    outputs = {*written, *(name.rpartition("/")[0] + "/" for name in written), "./"}

    def is_in_an_output(each: Difference) -> bool:
        return each.name in outputs if each.what == "file" else each.name.partition(IN_FILE)[2] in outputs

    return sorted(each for each in found if not is_in_an_output(each))


def _seen_by_one(job: Conditions, other: Conditions) -> Iterator[Difference]:
    """What the other job never looked at can't have changed its results, unless it is known to have lacked it."""
    # The other job would have noted these files, if it had had them as this one did.
    named = job.mentioned if other.modules >= job.modules else set()
    lacked = {name for name in named if job.files.get(name) != ONLY_VARIABLES}
    if other.tree:
        lacked |= job.edited
    for name, content in job.files.items():
        differs = other.files[name] != content if name in other.files else name in lacked
        if differs:
            yield Difference("file", name)
    for name, value in job.variables.items():
        variable, _, file = name.partition(IN_FILE)
        was_unset = (other.knows_env_file(file) or file in named) if file else configures_a_model(variable)
        if not file and name not in other.variables and other.environment is not None:
            if variable_digest(name, other.environment) != value:
                yield Difference("variable", name)
        elif other.variables.get(name, "" if was_unset else value) != value:
            yield Difference("variable", name)
    if job.environment is not None and other.environment is not None:
        for name, value in job.environment.items():
            if other.environment.get(name) != value and not is_of_the_session(name):
                yield Difference("variable", name.upper())
    yield from (Difference("option", name) for name, value in job.options.items() if other.options.get(name) != value)
    # A key is unknown to a job that didn't load the conftest.py that declares it.
    yield from (Difference("ini key", name) for name, value in job.ini.items() if other.ini.get(name, value) != value)


def not_allowed(found: Sequence[Difference], may_differ: Collection[str]) -> list[Difference]:
    """An option may go without its dashes, a variable of a .env file without the file, and a folder for its files."""
    patterns = [pattern.lstrip("-").removeprefix("./").rstrip("/") for pattern in may_differ]

    def is_allowed(name: str) -> bool:
        return any(name == each or fnmatchcase(name, each) or fnmatchcase(name, f"{each}/*") for each in patterns)

    return [each for each in found if not any(map(is_allowed, each.name.lstrip("-").split(IN_FILE)))]


def describe(found: Sequence[Difference]) -> str:
    return listing([str(each) for each in found])


def how_to_allow(found: Sequence[Difference], flag: str) -> str:
    names = list(dict.fromkeys(name.partition(IN_FILE)[0] for _, name in found))
    flags = command_line(f"{flag}={name}" for name in names[:3])
    more = " and so on (globs work)" if len(names) > 3 else ""
    return f"If that can't change a score, or a subprocess of the tests wrote it, add {flags}{more}"
