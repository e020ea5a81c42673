"""Gathers from pytest what a job's conditions are made of: its code, its own options and its environment."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from potato_xdist.plugin import pytest_compat
from potato_xdist.plugin.controller import startup
from potato_xdist.plugin.messages import Plan
from potato_xdist.plugin.secrets import ini_values, note_secrets_of
from potato_xdist.provenance.files import Project
from potato_xdist.provenance.survey import Given, Survey
from potato_xdist.provenance.writes import WriteLog
from potato_xdist.settings import Settings

# The modules of plugins that choose, order, retry or report tests, and don't configure what is tested.
_TOOLS = re.compile(
    r"(_pytest|xdist|anyio|flaky|allure_pytest|teamcity|ddtrace|testmon|langsmith|_hypothesis_pytestplugin|syrupy"
    r"|random_order|pytest_(cov|rerunfailures|retry|timeout|split|shard|test_groups|circleci_parallelized|randomly"
    r"|order|repeat|asyncio|html|metadata|jsonreport|json_ctrf|ctrf|md|md_report|csv|reportlog|reportportal|sugar"
    r"|pretty|instafail|clarity|icdiff|benchmark|durations|profiling|memray|forked|picked|azurepipelines"
    r"|custom_exit_code|github_actions_annotate_failures))(\.|$)"
)


def survey(config: pytest.Config, settings: Settings, plan: Plan, write_log: Path) -> Survey:
    startup.note_options(config)
    used = [*map(Path, plan.code), *([config.inipath] if config.inipath else [])]
    project = Project(
        root=config.rootpath,
        started=config.stash[startup.TIME],
        writes=WriteLog(write_log),
        used=used,
        import_paths=[*map(Path, plan.import_paths)],
        skipped={*map(Path, [settings.store, *settings.report])},
    )
    options, ini = _own_settings(config)
    here = config.invocation_params.dir
    note_secrets_of(config, used)
    given = Given(config.stash[startup.ENVIRONMENT], options, ini, here, settings.may_differ)
    return Survey(project, given, is_part=bool(settings.shard))


def _own_settings(config: pytest.Config) -> tuple[dict[str, object], dict[str, object]]:
    """The options that aren't at their defaults, and the ini values, less those of pytest, ours and other tools."""
    of_tools = _Declarations()
    for hook in config.hook.pytest_addoption.get_hookimpls():
        if _TOOLS.match(hook.function.__module__):
            # pytest doesn't note who declared what. If this fails, more options count, and none is missed.
            with suppress(Exception):
                hook.function(*(of_tools for _ in hook.argnames))

    values = config.stash[startup.OPTIONS]
    declared = pytest_compat.declared_options(config)
    foreign = {dest for flag, dest, _ in declared if flag in of_tools.names or flag.startswith("--potato-")}
    options: dict[str, object] = {}
    for flag, dest, default in declared:
        with suppress(Exception):  # a value that can't be compared
            if dest in foreign or values.get(dest, default) == default:
                continue
        options.setdefault(flag, values.get(dest))
    ini = ini_values(config)
    return options, {name: ini[name] for name in ini if name not in of_tools.names and not name.startswith("potato_")}


class _Declarations:
    """Stands in for pytest's parser, groups and plugin manager, and keeps the names that it is given."""

    def __init__(self) -> None:
        self.names = {"addopts", "minversion", "pythonpath", "required_plugins"}  # declared in no hook

    def __getattr__(self, method: str) -> Any:
        def declare(*names: Any, **details: Any) -> "_Declarations":
            if method == "addini":
                self.names.add(names[0] if names else details["name"])
            elif method.endswith("addoption"):
                self.names.update(names)
            return self

        return declare
