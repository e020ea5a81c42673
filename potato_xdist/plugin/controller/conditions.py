"""Works out the conditions that a job starts with: its commit and edits, its own options and its environment."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from potato_xdist.config.settings import Settings
from potato_xdist.model.codec import digest
from potato_xdist.plugin import startup
from potato_xdist.plugin.compat import pytest_compat
from potato_xdist.plugin.controller.resume import JobEnds
from potato_xdist.plugin.messages import Plan
from potato_xdist.plugin.startup import ini_values, note_secrets_of
from potato_xdist.provenance import digests, git
from potato_xdist.provenance.conditions import Conditions, configures_a_model, variable_digest
from potato_xdist.provenance.digests import file_digest, loose_files, setting_digests
from potato_xdist.provenance.modifications import of_databases
from potato_xdist.provenance.ownership import is_own
from potato_xdist.provenance.watcher import InputWatcher
from potato_xdist.secrets.known import is_env_file


def at_start(config: pytest.Config, settings: Settings, plan: Plan, watcher: InputWatcher) -> Conditions:
    """All that the job is known to depend on before its first test. The watcher adds the rest as it runs."""
    startup.note_options(config)
    code = [Path(watcher.path(name)) for name in plan.seen.modules]
    note_secrets_of(config, code)
    options, ini = _own_settings(config)
    conditions = Conditions(
        options=setting_digests(options, watcher.checkout),
        ini=setting_digests(ini, watcher.checkout),
        packages={name: digest(version) for name, version in digests.installed().items()},
        may_differ=list(settings.may_differ),
    )
    of_models = [name for name in watcher.variables if configures_a_model(name)]
    conditions.variables = {name.upper(): variable_digest(name.upper(), watcher.variables) for name in of_models}
    conditions.add(plan.seen)

    watcher.know(conditions)
    watcher.add_loaded_modules()
    watcher.add_files_named_by(map(config.stash[startup.ENVIRONMENT].get, of_models))
    watcher.add_files_named_by([config.inipath, *map(options.get, conditions.options), *map(ini.get, conditions.ini)])
    if startup.has_missed_lookups(config):
        watcher.count_every_variable()
    status = git.status(config.rootpath)
    for path in status.edited:
        watcher.add_file(str(path))
    conditions.add(watcher.take() or Conditions())

    conditions.tree = status.tree
    conditions.files |= {watcher.name(str(path)): commit for path, commit in status.submodules.items()}
    edited = {watcher.name(str(path)) for path in (*status.edited, *status.submodules)}
    if (edited_before := JobEnds.of(config, settings).edited_at_start) is not None:
        # The suite may open a committed database as it is imported, which is no edit of the user's.
        opened = of_databases(edited.difference(watcher.name(str(path)) for path in edited_before), watcher)
        conditions.written |= opened
        edited -= opened
    conditions.edited = edited.intersection(conditions.files)
    conditions.untracked = {watcher.name(str(path)) for path in code if status.untracked & {path, *path.parents}}
    if settings.dataset and (loose := loose_files(status, startup.our_files(config, settings))) is not None:
        # Not even a digest is kept of a file that may hold a secret.
        plain = (path for path in loose if watcher.is_wanted(path) and not is_env_file(path))
        conditions.loose_files = {watcher.name(path): file_digest(path) for path in plain}
    return conditions


def _own_settings(config: pytest.Config) -> tuple[dict[str, object], dict[str, object]]:
    """The options that aren't at their defaults, and the ini values: the project's, and any that configure a model."""
    declared = _Declarations()
    for hook in config.hook.pytest_addoption.get_hookimpls():
        if is_own(hook.function.__code__.co_filename):
            try:  # pytest doesn't note who declared what
                hook.function(*(declared for _ in hook.argnames))
            except Exception:
                declared.may_be_any = True

    values = config.stash[startup.OPTIONS]
    options: dict[str, object] = {}
    for flag, dest, default in pytest_compat.declared_options(config):
        with suppress(Exception):  # a value that can't be compared
            if not declared.has(flag) or values.get(dest, default) == default:
                continue
        options.setdefault(flag, values.get(dest))
    return options, {name: value for name, value in ini_values(config).items() if declared.has(name)}


class _Declarations:
    """Stands in for pytest's parser, groups and plugin manager, and keeps the names that it is given."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self.may_be_any = False

    def has(self, name: str) -> bool:
        is_ours = name.startswith(("--potato-", "potato_"))
        return not is_ours and (self.may_be_any or name in self.names or configures_a_model(name))

    def __getattr__(self, method: str) -> Any:
        def declare(*names: Any, **details: Any) -> "_Declarations":
            if method == "addini":
                self.names.add(names[0] if names else details["name"])
            elif method.endswith("addoption"):
                self.names.update(names)
            return self

        return declare
