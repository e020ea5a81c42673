"""The code and the settings that a job ran with."""

import msgspec


class Conditions(msgspec.Struct, omit_defaults=True):
    """Names and digests, never a value. Secrets are left out altogether."""

    tree: str = ""  # git's id of the committed files
    place: str = ""  # the same for jobs that ran in one folder
    files: dict[str, str] = {}
    edited: list[str] = []  # of `files`, those that differ from the commit
    essential: list[str] = []  # untracked, but imported or a prompt: a job without one ran other code
    programs: list[str] = []  # other untracked code, which may be a runner's own
    written: list[str] = []  # by a run
    is_whole: bool = True  # whether the search for files ended within its bounds
    options: dict[str, str] = {}  # the project's own, where they aren't the default
    ini: dict[str, str] = {}
    variables: dict[str, str] = {}
    env_files: dict[str, str] = {}  # by "NAME in .env"
    packages: dict[str, str] = {}
    # `merge` has no source to search, so a part says which variables and data files its source names.
    named: list[str] = []
    may_differ: list[str] = []
    mixed: list[str] = []  # what was allowed to differ in this resume and in the ones before it

    @property
    def is_edited(self) -> bool:
        """Whether the code differs from its commit."""
        return bool(self.tree and {*self.edited, *self.essential}.difference(self.written))
