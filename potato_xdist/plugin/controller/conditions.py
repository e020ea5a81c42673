"""This module works out the conditions that a job starts with: its commit and edits, its settings and its files."""

from collections.abc import Collection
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
from potato_xdist.provenance import git
from potato_xdist.provenance.conditions import Conditions, configures_a_model, variable_digest
from potato_xdist.provenance.digests import file_digest, installed_versions, loose_files, setting_digests
from potato_xdist.provenance.modifications import database_files
from potato_xdist.provenance.ownership import is_own
from potato_xdist.provenance.watcher import InputWatcher
from potato_xdist.secrets.known import is_env_file


def at_start(config: pytest.Config, settings: Settings, plan: Plan, watcher: InputWatcher) -> Conditions:
    """Return all that the job is known to depend on before its first test. The watcher adds the rest as it runs."""
    startup.note_options(config)
    modules = [Path(watcher.path(name)) for name in plan.seen.modules]
    startup.note_secrets_of(config, modules)

    declared = _declared_by_the_project(config)
    options = _own_options(config, declared)
    ini = {name: value for name, value in startup.ini_values(config).items() if declared.counts(name)}
    model_variables = [name for name in watcher.variables if configures_a_model(name)]
    conditions = Conditions(
        options=setting_digests(options, watcher.checkout),
        ini=setting_digests(ini, watcher.checkout),
        variables={name.upper(): variable_digest(name.upper(), watcher.variables) for name in model_variables},
        packages={name: digest(version) for name, version in installed_versions().items()},
        may_differ=list(settings.may_differ),
    )
    conditions.add(plan.seen)

    # Add the files that this process has loaded, those that the settings name, and those that differ from the commit.
    watcher.skip_known_files(conditions)
    watcher.add_loaded_modules()
    watcher.add_files_named_by(map(config.stash[startup.ENVIRONMENT].get, model_variables))
    watcher.add_files_named_by([config.inipath, *map(options.get, conditions.options), *map(ini.get, conditions.ini)])
    if startup.has_missed_lookups(config):
        watcher.count_every_variable()
    status = git.status(config.rootpath)
    for path in status.edited:
        watcher.add_file(str(path))
    conditions.add(watcher.take() or Conditions())

    conditions.tree = status.tree
    _add_edits(conditions, status, JobEnds.of(config, settings).edited_at_start, watcher)
    conditions.untracked = {watcher.name(str(path)) for path in modules if status.untracked & {path, *path.parents}}
    if settings.experiment_to_record:
        conditions.loose_files = _digest_loose_files(status, startup.our_files(config, settings), watcher)
    return conditions


def _add_edits(
    conditions: Conditions, status: git.GitStatus, edited_at_start: list[Path] | None, watcher: InputWatcher
) -> None:
    """Note what differs from the commit. `edited_at_start` has what did before conftest.py loaded, if that is known."""
    conditions.files |= {watcher.name(str(path)): commit for path, commit in status.submodules.items()}
    edited = {watcher.name(str(path)) for path in (*status.edited, *status.submodules)}
    if edited_at_start is not None:
        # The committed kb.sqlite was clean when pytest started, and git shows it as edited now that the suite has
        # opened it on import. That is the run's own writing, and no edit of the user's.
        edited_by_imports = edited.difference(watcher.name(str(path)) for path in edited_at_start)
        opened = database_files(edited_by_imports, watcher)
        conditions.written |= opened
        edited -= opened
    conditions.edited = edited.intersection(conditions.files)


def _digest_loose_files(
    status: git.GitStatus, skipped: Collection[str], watcher: InputWatcher
) -> dict[str, str] | None:
    paths = loose_files(status, skipped)
    if paths is None:
        return None
    # Not even a digest is kept of a file that may hold a secret.
    plain = (path for path in paths if watcher.is_wanted(path) and not is_env_file(path))
    return {watcher.name(path): file_digest(path) for path in plain}


class _DeclaredNames:
    """`_DeclaredNames` stand in for pytest's parser, groups and plugin manager, and keep the names that they get."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self.is_incomplete = False  # A hook has raised, so any name may be the project's.

    def counts(self, name: str) -> bool:
        """Tell whether this flag or ini key is compared: it is the project's, or it configures a model."""
        if name.startswith(("--potato-", "potato_")):
            return False
        return self.is_incomplete or name in self.names or configures_a_model(name)

    def __getattr__(self, method: str) -> Any:
        def declare(*names: Any, **details: Any) -> "_DeclaredNames":
            if method == "addini":
                self.names.add(names[0] if names else details["name"])
            elif method.endswith("addoption"):
                self.names.update(names)
            return self

        return declare


def _declared_by_the_project(config: pytest.Config) -> _DeclaredNames:
    """Call the project's `pytest_addoption` hooks again with a stand-in, as pytest doesn't note who declared what."""
    declared = _DeclaredNames()
    for hook in config.hook.pytest_addoption.get_hookimpls():
        if is_own(hook.function.__code__.co_filename):
            try:
                hook.function(*(declared for _ in hook.argnames))
            except Exception:
                declared.is_incomplete = True
    return declared


def _own_options(config: pytest.Config, declared: _DeclaredNames) -> dict[str, object]:
    """Return the value of each option that counts and isn't at its default, by its flag."""
    values = config.stash[startup.OPTIONS]
    options: dict[str, object] = {}
    for flag, dest, default in pytest_compat.declared_options(config):
        with suppress(Exception):  # A value that can't be compared with its default counts.
            if not declared.counts(flag) or values.get(dest, default) == default:
                continue
        options.setdefault(flag, values.get(dest))
    return options
