"""This package is the `potato-xdist` command. This module reads its arguments and gives its exit code."""

import argparse
import io
import os
import sys
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from potato_xdist.cli import commands
from potato_xdist.config.options import OPTIONS
from potato_xdist.config.settings import Origin, environment, resolve
from potato_xdist.errors import FAILED, PotatoError
from potato_xdist.model.results import Json
from potato_xdist.reports.publish import remove_reports
from potato_xdist.util.runtime import without_cycle_collection
from potato_xdist.util.text import escape_lines_for_terminal

_INTERRUPTED = 130
_EXIT_CODES = "exit codes: 0 pass, 1 a gate or a test failed, 2 usage, 3 incomplete or inconsistent input"
_REF = "a run's id, a record's path, or 'latest'"


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = _parser().parse_args(argv)
    typed = Origin(lambda option: getattr(arguments, option.field), lambda option: f"--{option.name}", Path.cwd())
    if arguments.run is commands.merge:  # first, as even a bad option must not leave a green report in place
        remove_reports(arguments.report or os.environ.get("POTATO_EVAL_REPORT", "").splitlines())
    try:
        with without_cycle_collection():
            code = int(arguments.run(arguments, resolve(arguments.options, [typed, environment()])))
        sys.stdout.flush()
        return code
    except PotatoError as error:
        print(f"potato-xdist: {escape_lines_for_terminal(str(error))}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # as in `| head`; Python would flush into it again on its way out
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="potato-xdist", description="Merge the parts of an eval run, and look at past runs.", epilog=_EXIT_CODES
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        name: str, run: Callable[[argparse.Namespace, Json], int], groups: Collection[str], about: str, example: str
    ) -> argparse.ArgumentParser:
        own = subparsers.add_parser(
            name,
            help=about.partition(".")[0],
            description=about.replace(". ", ".\n"),
            epilog=f"example: potato-xdist {name} {example}\n{_EXIT_CODES}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        wanted = (each for each in OPTIONS if each.group in groups or each.name in groups)
        options = [each for each in wanted if (name, each.name) != ("compare", "baseline")]
        for option in options:
            own.add_argument(f"--{option.name}", **option.argparse_arguments())
        own.add_argument("--json", action="store_true", help="Print JSON, for scripts.")
        own.set_defaults(run=run, options=options)
        return own

    merge = command(
        "merge",
        commands.merge,
        ("gate", "record", "store", "report", "parts"),
        "Gate and record a run that was split with --potato-shard. The jobs' gate applies, and thresholds add to it.",
        "artifacts/ --report=report.html",
    )
    merge.add_argument("paths", nargs="*", type=Path, metavar="PATH", help="Shards or folders. Default: STORE/shards.")
    merge.add_argument("--run-id", metavar="ID", help="Choose the run to merge, if the input holds several.")
    merge.add_argument("--allow-partial", action="store_true", help="Record an incomplete run too. It still exits 3.")

    listing = command(
        "list", commands.list_runs, ("store",), "List the recorded runs, newest first.", "--experiment=qa"
    )
    listing.add_argument("--experiment", metavar="NAME", help="List only this experiment's runs.")

    history = command(
        "history",
        commands.show_history,
        ("store",),
        "Show each key's trend, and the cases that are flaky, always fail or newly fail. "
        "It looks at the last 100 comparable runs of each experiment and suite.",
        "--experiment=qa",
    )
    history.add_argument("--experiment", metavar="NAME", help="Show only this experiment's history.")

    show = command(
        "show",
        commands.show,
        ("gate", "store", "report"),
        "Show a recorded run. With a gate option, judge it again without running a test, and exit by that verdict.",
        "latest --threshold=correct=0.9",
    )
    show.add_argument("reference", metavar="REF", help=_REF)
    show.add_argument(
        "--where",
        metavar="CONDITION",
        help="Print the matching cases whole, with their steps, as in --where='correct<1 or failed'.",
    )

    compare = command(
        "compare",
        commands.compare,
        ("gate", "store", "report"),
        "Compare recorded runs, case by case. Three or more stand side by side, as variants. "
        "Only the gate options given here can make it fail.",
        "ci-0007 latest --no-regression=correct",
    )
    compare.add_argument("base", metavar="BASE", help=f"{_REF}: the newest green run of NEW's experiment")
    compare.add_argument("new", metavar="NEW", help=f"{_REF}: the newest run")
    compare.add_argument("more", nargs="*", metavar="MORE", help="further runs")

    accept = command(
        "accept",
        commands.accept,
        ("store", "unscored"),
        "Make a run the baseline that later runs are compared with. "
        "It may be red, but must have its scores. Cases that it left out keep their old ones.",
        "latest --to=evals/baseline.json",
    )
    accept.add_argument("reference", metavar="REF", help=f"{_REF}: the newest run")
    accept.add_argument("--to", type=Path, metavar="PATH", help="Write a baseline file to commit, not to the store.")
    accept.add_argument("--reason", metavar="TEXT", help="Keep this reason with the baseline.")
    accept.add_argument("--only-new", action="store_true", help="Add new cases, remove gone ones, and change no other.")
    accept.add_argument("--allow-partial", action="store_true", help="Accept it although cases errored or lack scores.")
    accept.add_argument("--force", action="store_true", help="Accept it although it is older than the baseline.")
    return parser
