"""This module holds the code and the inputs that a job was seen to use, and finds how those of two jobs differ.

A resume and `merge` combine the scores of several jobs only if nothing differs.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from potato_xdist.model.codec import digest
from potato_xdist.util.files import command_line
from potato_xdist.util.text import listing

IN_FILE = " in "  # Shards name a variable of a .env file as "NAME in .env".
ONLY_VARIABLES = "variables"  # This is the digest of a .env file that holds nothing else, or is absent.

_WORDS_OF_A_MODEL = ("MODEL", "PROMPT", "TEMPERATURE", "BASE_URL")
# These change from one terminal or command to the next. They count only if the project's code is seen to look them up.
_OF_THE_SESSION = (
    r"_|SHLVL|OLDPWD|HISTFILE|PS1|TTY|GPG_TTY|STY|WINDOW|WINDOWID|DISPLAY|XAUTHORITY|COLORTERM|COLORFGBG|TMUX(_PANE)?"
    r"|SSH_(CLIENT|CONNECTION|TTY|AGENT_PID|AUTH_SOCK)|TERM_(SESSION_ID|PROGRAM\w*)|WT_(SESSION|PROFILE_ID)"
    r"|SECURITYSESSIONID|LAUNCHINSTANCEID|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|WSL_INTEROP|DESKTOP_STARTUP_ID"
    r"|XDG_(SESSION_\w+|RUNTIME_DIR|VTNR)|DBUS_SESSION_BUS_ADDRESS"
    r"|(ITERM|GNOME_TERMINAL|KONSOLE|KITTY|ALACRITTY|WEZTERM|ZELLIJ|VSCODE|XPC|ATUIN|STARSHIP|DIRENV|_?P9K)_\w+"
    r"|POTATO_EVAL_\w+"
)
_MOST_FLAGS = 3  # in the advice on how to allow differences


class Conditions(Struct, omit_defaults=True):
    """`Conditions` are what one job depended on. They hold names and digests, and never a value.

    Files are named as `Places.name` says. A name that ends in a slash stands for the list of a folder's files.
    """

    tree: str = ""  # git's id of the committed files
    files: dict[str, str] = {}  # the digest of each file that counts
    edited: set[str] = set()  # those of `files` that differ from the commit
    untracked: set[str] = field(default_factory=set, name="essential")  # the modules that git doesn't know
    # This has every file that git neither knew nor ignored, read or not, or is None if that isn't known. Parts may
    # differ in these.
    loose_files: dict[str, str] | None = None
    mentioned: set[str] = set()  # the files that a module's strings name
    written: set[str] = set()  # the files that the job wrote
    folders: set[str] = set()  # the folders that a setting names
    sought_env_files: bool = False  # If so, `files` has every .env file that the rootdir had.
    options: dict[str, str] = {}  # the project's own options, where they aren't the default
    ini: dict[str, str] = {}  # the project's own ini keys
    variables: dict[str, str] = {}  # by NAME, PREFIX* or "NAME in .env"; the digest of one that isn't set is ""
    # A job that missed the look-ups of its imports has here the digest of every variable that it was started with.
    environment: dict[str, str] | None = None
    packages: dict[str, str] = {}  # the digest of each installed package's version
    may_differ: list[str] = []  # the patterns of --potato-may-differ
    mixed: list[str] = []  # what was allowed to differ in this resume and in the ones before it
    named: set[str] = set()  # only in format 2, which watched nothing: what the source code named

    @property
    def is_edited(self) -> bool:
        """Tell whether the code differs from its commit."""
        return bool(self.tree and (self.edited | self.untracked) - self.written)

    @property
    def modules(self) -> set[str]:
        """Return the Python files that the job loaded, as far as the other fields show."""
        return {name for name in self.files if name.endswith(".py")} - self.mentioned - self.edited - self.written

    def knows_env_file(self, name: str) -> bool:
        """Tell whether `variables` has all that this .env file set. One that was absent set nothing."""
        return name in self.files or (self.sought_env_files and "/" not in name)

    def add(self, seen: "Conditions") -> None:
        """Take in what another process of the job saw."""
        for name, content in seen.files.items():
            known = self.files.setdefault(name, content)
            if known != content:  # The file changed as the job ran, so it gets a digest that equals neither version's.
                self.files[name] = digest([known, content])
        self.variables |= seen.variables
        if seen.environment is not None:
            self.environment = seen.environment
        self.mentioned |= seen.mentioned
        self.written |= seen.written
        self.folders |= seen.folders
        self.sought_env_files |= seen.sought_env_files

    def from_format_2(self) -> "Conditions":
        """Return only the files and variables that format 2 compared. Its shards list all of them."""
        kept = self.named | self.edited | self.untracked
        files = {name: content for name, content in self.files.items() if name in kept}
        variables = {name: value for name, value in self.variables.items() if name in kept or configures_a_model(name)}
        return replace(self, files=files, variables=variables)


class Difference(NamedTuple):
    """A `Difference` is one thing that is not the same in two jobs, such as the variable MODEL."""

    what: str  # "file", "folder", "variable", "option", "ini key", "package" or "commit at"
    name: str

    def __str__(self) -> str:
        if self.what == "file" and self.name.endswith("/"):
            return f"the list of files in {self.name}"
        return f"the {self.what} {self.name}"


def configures_a_model(name: str) -> bool:
    """Tell whether a setting counts though nobody was seen to read it, as a subprocess or a library may."""
    return any(word in name.upper().replace("-", "_") for word in _WORDS_OF_A_MODEL)


def is_of_the_session(name: str) -> bool:
    """Tell whether a shell, a terminal or potato-xdist itself owns this variable."""
    return bool(re.fullmatch(_OF_THE_SESSION, name.upper()))


def variable_digest(wanted: str, variables: Mapping[str, str]) -> str:
    """Return one digest of the variables that are named `wanted` in any letter case, or "" if none is set.

    `wanted` is in upper case, and may be a prefix such as TOOL_*. `variables` has the digest of each one that is set.
    """
    if wanted.endswith("*"):
        names = [name for name in variables if name.upper().startswith(wanted[:-1])]
    else:
        names = [name for name in variables if name.upper() == wanted]
    return digest(sorted((name, variables[name]) for name in names)) if names else ""


def settings_digest(jobs: Collection[Conditions]) -> str:
    """Return one digest of the variables, options and ini keys of a run's jobs, however the run was split."""
    variables = _all_pairs([job.variables for job in jobs])
    options = _all_pairs([job.options for job in jobs])
    ini = _all_pairs([job.ini for job in jobs])
    return digest([variables, options, ini])


def inputs_digest(jobs: Collection[Conditions]) -> str:
    """Return one digest of the jobs' commit, files, packages and settings."""
    written = {name for job in jobs for name in job.written}
    changing_lists = _folders_written_to(written)  # The other fields have what git sees in those folders.
    files = _all_pairs([job.files for job in jobs])
    loose_files = _all_pairs([job.loose_files or {} for job in jobs])
    return digest(
        [
            sorted({job.tree for job in jobs}),
            [(name, content) for name, content in files if name not in changing_lists],
            [(name, content) for name, content in loose_files if name not in written],
            _all_pairs([job.packages for job in jobs]),
            settings_digest(jobs),
        ]
    )


def _all_pairs(by_job: Sequence[dict[str, str]]) -> list[tuple[str, str]]:
    """Return each name and digest that any job has. A variable that isn't set has an empty digest, and is left out."""
    return sorted({(name, value) for digests in by_job for name, value in digests.items() if value})


def _folders_written_to(written: Collection[str]) -> set[str]:
    """Return the folders whose list of files changes as the run writes. The rootdir is always one."""
    return {"./", *(name.rpartition("/")[0] + "/" for name in written)}


def differences(first: Conditions, second: Conditions, written: Collection[str]) -> list[Difference]:
    """Return what differs between two jobs. `written` has the files that any job of the run wrote, which don't count.

    What a job never looked at can't have changed its scores. So a file or variable that only one job has is no
    difference, unless the other job is known to have lacked it.
    """
    found: set[Difference] = set()
    for job, other in ((first, second), (second, first)):
        found.update(Difference("file", name) for name in _differing_files(job, other))
        found.update(Difference("variable", name) for name in _differing_variables(job, other))
        found.update(Difference("variable", name) for name in _differing_in_environment(job, other))
        found.update(_differing_options_and_ini_keys(job, other))
    if first.tree and second.tree and first.tree != second.tree:  # The CI's variable may still give them one commit.
        found.add(Difference("commit at", "HEAD"))
    outputs = {*written, *_folders_written_to(written)}
    return sorted(difference for difference in found if _file_of(difference) not in outputs)


def _file_of(difference: Difference) -> str:
    """Return the file that differs, or the .env file whose variable does, or else ""."""
    return difference.name if difference.what == "file" else difference.name.partition(IN_FILE)[2]


def _mentioned_by_both(job: Conditions, other: Conditions) -> set[str]:
    """Return the files that `job`'s modules name, if `other` loaded all those modules too."""
    return job.mentioned if other.modules >= job.modules else set()


def _differing_files(job: Conditions, other: Conditions) -> Iterator[str]:
    """Yield the files of `job` that `other` had with other content, or is known to have lacked."""
    # Say that `other` has no digest of these three files of `job`:
    # - kb.json, which a test of `job` read. No test of `other` did, so it is no difference.
    # - override.yaml, which a module of both names. `other` would have noted it, so it was absent: a difference.
    # - agent.py, which differs from the commit. `other` would have noted an edit, so it had none: a difference.
    lacked = {name for name in _mentioned_by_both(job, other) if job.files.get(name) != ONLY_VARIABLES}
    if other.tree:
        lacked |= job.edited
    for name, content in job.files.items():
        if name in other.files:
            if other.files[name] != content:
                yield name
        elif name in lacked:
            yield name


def _differing_variables(job: Conditions, other: Conditions) -> Iterator[str]:
    """Yield the variables that `job` looked up, and that are known to have been different in `other`."""
    mentioned = _mentioned_by_both(job, other)
    for name, value in job.variables.items():
        other_value = _known_digest(name, other, mentioned)
        if other_value is not None and other_value != value:
            yield name


def _known_digest(name: str, job: Conditions, mentioned: Collection[str]) -> str | None:
    """Return a variable's digest in this job, "" if it wasn't set, or None if nobody can tell.

    `mentioned` has files that the job would have noted, had they existed.
    """
    # For a job that watched from the start, read .env, and has none of these names:
    # - TOP_K gives None, as the job never looked it up.
    # - MODEL gives "", as every job notes such a variable if it is set.
    # - "TOP_K in .env" gives "", as the job noted all that the file set.
    if name in job.variables:
        return job.variables[name]
    variable, _, env_file = name.partition(IN_FILE)
    if env_file:
        return "" if job.knows_env_file(env_file) or env_file in mentioned else None
    if job.environment is not None:
        return variable_digest(variable, job.environment)
    return "" if configures_a_model(variable) else None


def _differing_in_environment(job: Conditions, other: Conditions) -> Iterator[str]:
    """Yield every variable of `job` that differs in `other`, if both have kept their whole environment."""
    # `DEPTH=1 SHLVL=1 pytest` had none of our options, so nobody saw whether its imports read DEPTH. Its resume with
    # DEPTH=2 SHLVL=2 differs in DEPTH, read or not. SHLVL is the shell's, and is left out.
    if job.environment is None or other.environment is None:
        return
    for name, value in job.environment.items():
        if other.environment.get(name) != value and not is_of_the_session(name):
            yield name.upper()


def _differing_options_and_ini_keys(job: Conditions, other: Conditions) -> Iterator[Difference]:
    for name, value in job.options.items():
        if other.options.get(name) != value:  # An option that is absent had its default.
            yield Difference("option", name)
    for name, value in job.ini.items():
        # A key is unknown to a job that didn't load the conftest.py that declares it.
        if name in other.ini and other.ini[name] != value:
            yield Difference("ini key", name)


def disallowed_differences(found: Sequence[Difference], may_differ: Collection[str]) -> list[Difference]:
    """Return the differences that no pattern of `may_differ` allows."""
    # `flavour` allows the option --flavour, and `prompts` allows the file prompts/system.txt. Both `TOP_K` and `.env`
    # allow the variable "TOP_K in .env".
    patterns = [pattern.lstrip("-").removeprefix("./").rstrip("/") for pattern in may_differ]

    def is_allowed(difference: Difference) -> bool:
        names = difference.name.lstrip("-").split(IN_FILE)
        return any(_matches(name, pattern) for name in names for pattern in patterns)

    return [difference for difference in found if not is_allowed(difference)]


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}/*")


def describe_differences(found: Sequence[Difference]) -> str:
    """Return the differences as a list in words, for a message."""
    return listing([str(difference) for difference in found])


def how_to_allow(found: Sequence[Difference], flag: str) -> str:
    """Return the advice on how to allow these differences with `flag`, which is --may-differ or its pytest form."""
    names = list(dict.fromkeys(difference.name.partition(IN_FILE)[0] for difference in found))
    flags = command_line(f"{flag}={name}" for name in names[:_MOST_FLAGS])
    more = " and so on (globs work)" if len(names) > _MOST_FLAGS else ""
    return f"If that can't change a score, or a subprocess of the tests wrote it, add {flags}{more}"
