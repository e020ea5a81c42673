"""The `potato-xdist` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from potato_xdist import finalize
from potato_xdist.errors import PotatoError
from potato_xdist.reports import terminal
from potato_xdist.results import Json
from potato_xdist.settings import OPTIONS, Origin, Settings, environment, resolve
from potato_xdist.shards.jobs import choose, find_jobs
from potato_xdist.shards.merge import Run

_STYLES = {"bold": 1, "red": 31, "green": 32, "yellow": 33}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    command_line = Origin(
        lambda option: getattr(arguments, option.field), lambda option: f"--{option.name}", Path.cwd()
    )
    try:
        with finalize.without_cycle_collection():
            return int(arguments.run(arguments, resolve(arguments.options, [command_line, environment()])))
    except PotatoError as error:
        print("potato-xdist:", "\n".join(map(terminal.inert, str(error).split("\n"))), file=sys.stderr)
        return error.exit_code


def _merge(arguments: argparse.Namespace, given: Json) -> int:
    paths = arguments.paths or [Path(Settings.of(given).store, "shards")]
    run = Run(choose(find_jobs(paths), arguments.run_id))
    settings = finalize.settings_of(run, given)
    baseline = finalize.baseline_for(settings, run.jobs, run.findings.notes)
    experiment = finalize.finalize(run, settings, baseline, paths, arguments.allow_partial)
    for text, _ in terminal.render(experiment):
        print(text)
    return finalize.exit_code(experiment.summary, run.findings)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="potato-xdist", description="Merge the parts of an eval run.")
    merge = parser.add_subparsers(required=True).add_parser("merge")
    options = [option for option in OPTIONS if option.group != "job"]
    for option in options:
        merge.add_argument(f"--{option.name}", **option.argparse_arguments())
    merge.add_argument("paths", nargs="*", type=Path)
    merge.add_argument("--run-id")
    merge.add_argument("--allow-partial", action="store_true")
    merge.set_defaults(run=_merge, options=options)
    return parser
