"""This module does what each command of `potato-xdist` asks, and prints the result.

A command's function gets its parsed `arguments`, and the options that were `given` on the command line or in the
environment, by their fields in `Settings`. It returns the exit code.
"""

import os
import sys
import threading
import time
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Self

from potato_xdist import finalize
from potato_xdist.config import commands
from potato_xdist.config.gate import Gate
from potato_xdist.config.settings import Settings
from potato_xdist.config.values import Condition, parse_where
from potato_xdist.errors import PASSED, PotatoError, UsageError
from potato_xdist.model.results import Json, Result
from potato_xdist.model.summary import Summary
from potato_xdist.model.table import RunFacts
from potato_xdist.reports import accepting, history, json, terminal, view, whole_cases, wording
from potato_xdist.reports.publish import publish
from potato_xdist.reports.summarize import Advisor, summarize
from potato_xdist.reports.terminal import Line
from potato_xdist.scoring.explain.worst_cases import pick
from potato_xdist.scoring.judge import Scope, judge
from potato_xdist.scoring.problems import NoValueError
from potato_xdist.shards.jobs import CurrentRun, find_jobs, select_jobs
from potato_xdist.shards.merge import Run
from potato_xdist.store import acceptance, before
from potato_xdist.store.backends import Store, open_store
from potato_xdist.store.history import Series
from potato_xdist.store.record import Record
from potato_xdist.store.references import SideBySide, find
from potato_xdist.util.text import counted, escape_for_terminal, escape_surrogates

_STYLES = {"bold": 1, "red": 31, "green": 32, "yellow": 33}
_QUIET_SECONDS = 2  # before the progress is first shown
_REFRESH_SECONDS = 0.2
_GATE_OPTIONS = {field.name for field in fields(Gate)}


def display(lines: Iterable[Line], to_stderr: bool = False) -> None:
    """Print lines that are already safe for a terminal, in colour if a person is watching."""
    file = sys.stderr if to_stderr else sys.stdout
    has_colour = file.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    file.writelines(
        f"\x1b[{_STYLES[style]}m{text}\x1b[0m\n" if has_colour and style else f"{text}\n" for text, style in lines
    )


def _say(text: str) -> None:
    display([(escape_for_terminal(text), "")])


def _warn(text: str) -> None:
    display([(escape_for_terminal(text), "yellow")], to_stderr=True)


class Progress:
    """A `Progress` shows its `stage` on a terminal's stderr, once the work has taken two seconds."""

    def __init__(self, stage: str) -> None:
        self.stage = stage
        self._is_done = threading.Event()
        self._thread = threading.Thread(target=self._show, daemon=True) if sys.stderr.isatty() else None

    def __enter__(self) -> Self:
        if self._thread:
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_done.set()
        if self._thread:
            self._thread.join()

    def track(self, results: Iterator[Result], total: int) -> Iterator[Result]:
        """Pass the results on, and count them in the stage as they are recorded."""
        return self._counting(results, total) if self._thread else results

    def _counting(self, results: Iterator[Result], total: int) -> Iterator[Result]:
        for done, result in enumerate(results):
            if not done % 1_000:
                self.stage = f"recording {done:,} of {total:,} cases"
            yield result
        self.stage = "finishing"

    def _show(self) -> None:
        start = time.monotonic()
        width = 0  # of the longest line so far, which the next one must cover
        while not self._is_done.wait(_REFRESH_SECONDS if width else _QUIET_SECONDS):
            line = f"{self.stage} ({time.monotonic() - start:.0f} s)"
            width = max(width, len(line))
            print(f"\r{line:{width}}", end="", file=sys.stderr, flush=True)
        if width:
            print(f"\r{'':{width}}\r", end="", file=sys.stderr, flush=True)


def merge(arguments: Namespace, given: Json) -> int:
    """Judge and record a split run from its jobs' shards."""
    settings = Settings.of(given)
    paths = arguments.paths or [Path(settings.store, "shards")]
    with Progress("reading shards") as progress:
        try:
            selected = select_jobs(find_jobs(paths), arguments.run_id, CurrentRun.here(bool(arguments.paths)))
            run = Run(selected, may_differ=settings.may_differ)
            settings = _settings_of(run, given)
            baselines = finalize.find_baselines(settings, run.jobs, run.facts.notes)
        except PotatoError as error:
            refusal = finalize.report_refusal(error, settings)
            if arguments.json:
                print(json.render(refusal), end="")
            raise
        progress.stage = "scoring"
        pairing = baselines.pair(run) if baselines else None
        reported = finalize.finalize(
            run, settings, pairing, paths, allow_partial=arguments.allow_partial, track=progress.track
        )
    return _conclude(arguments, reported, run.facts)


def _settings_of(run: Run, given: Json) -> Settings:
    """Return the jobs' own settings, with what `merge` was given on top."""
    of_jobs: Json = {"suite": run.identity.suite}
    if "experiment" not in given:
        of_jobs |= {"experiment": run.identity.dataset, "no_sync": run.no_sync}
    arguments = [*run.facts.arguments, *commands.as_arguments(given)]
    settings = replace(Settings.of(of_jobs | given, run.gate), arguments=arguments)
    settings.gate.validate()
    return settings


def list_runs(arguments: Namespace, given: Json) -> int:
    """Print the recorded runs, and warn of those that are damaged."""
    settings = Settings.of(given)
    store = open_store(settings.store, settings.storage)
    with Progress("reading records"):
        heads = [record.head for record in store.records() if arguments.experiment in (None, record.experiment)]
    if arguments.json:
        print(json.as_json(list(map(json.public_head, heads))))
    elif heads:
        display(terminal.render_list(heads))
    else:
        _say(f"no runs in {store.folder}")
    for problem in store.damaged.values():
        _warn(f"left out: {problem}")
    return PASSED


def show_history(arguments: Namespace, given: Json) -> int:
    """Print the history of each experiment and suite."""
    settings = Settings.of(given)
    store = open_store(settings.store, settings.storage)
    with Progress("reading the history"):
        wanted = [series for series in Series.all_in(store) if arguments.experiment in (None, series.experiment)]
        histories = [(series, past) for series in wanted if (past := series.current())]
    if arguments.json:
        print(json.as_json([history.as_data(series.experiment, series.suite, past) for series, past in histories]))
    elif histories:
        for series, past in histories:
            display(history.render(f"{series.experiment}, suite {series.suite}", past))
    else:
        _say(f"no history in {store.folder}: record runs with --potato-experiment")
    for series in wanted:
        for path in series.damaged:
            _warn(f"left out: {path} is damaged. Delete it.")
    return PASSED


def show(arguments: Namespace, given: Json) -> int:
    """Print a recorded run. Only with an option of the gate is it judged again, and can the command fail."""
    settings = Settings.of(given)
    if arguments.where is not None:
        return _show_cases(arguments, settings)
    is_judging = not _GATE_OPTIONS.isdisjoint(given)
    with Progress("reading the record"):
        store = open_store(settings.store, settings.storage)
        record = find(store, arguments.reference)
        if record.summary and not is_judging:
            reported = _as_recorded(record, record.summary, _lasting_name(record, arguments.reference), settings)
        else:
            # Potato's records and baseline files have no summary, so even to show one it must be judged.
            gate = _gate_to_keep(record, given)
            reported = _judge_again(record, arguments.reference, given, gate, scope="run", is_gated=is_judging)
        publish(reported, settings, gives_verdict=is_judging)
    code = _conclude(arguments, reported, record.facts, [record])
    return code if is_judging else PASSED


def _gate_to_keep(record: Record, given: Json) -> Gate:
    """Return the part of a record's own gate that still holds when `show` judges it again."""
    # A baseline's id means nothing in another store.
    gate = replace(record.gate, baseline=None, no_gate=False)
    if "threshold" in given or "no_regression" in given:  # Rules that are given take the place of the run's own.
        return replace(gate, threshold=[], no_regression=[])
    return gate


def _show_cases(arguments: Namespace, settings: Settings) -> int:
    """Print the whole cases that --where picks."""
    conditions = _conditions(arguments)
    with Progress("reading the record"):
        record = find(open_store(settings.store, settings.storage), arguments.reference)
        try:
            picked = pick(record, conditions, "--where").cases
        except NoValueError as error:
            raise UsageError(f"--where, in {record.id}: {' '.join(wording.lines(error.problems))}") from None
    cases = record.results(picked)
    if arguments.json:
        data = [whole_cases.as_data(case, record.steps_of) for case in cases]
        print(json.as_json({"id": record.id, "where": arguments.where, "cases": data}))
        return PASSED
    of_all = counted(len(set(record.table.ids)), "case")
    title = f"{record.experiment} {record.id}: {len(picked):,} of {of_all}, where {arguments.where}"
    display([(escape_for_terminal(title), "bold")])
    display(whole_cases.render(cases, record.steps_of))
    return PASSED


def _conditions(arguments: Namespace) -> list[Condition]:
    """Return the conditions of --where, and refuse the options that make no sense with it."""
    for option in arguments.options:
        if option.group != "store" and getattr(arguments, option.field):
            raise UsageError(f"--where only prints cases, so it can't go with --{option.name}. Run `show` for each.")
    try:
        conditions, source = parse_where(arguments.where or " ")  # An empty one is refused as a blank one is.
    except UsageError as error:
        raise UsageError(f"--where={arguments.where!r}: {error}") from None
    if source:
        raise UsageError(f"--where looks at the run that `show` is given. Leave out `in {source}`.")
    return conditions


def compare(arguments: Namespace, given: Json) -> int:
    """Compare a run with a base, or set three or more side by side. Only the checks that are given can fail it."""
    if not arguments.more:
        given = given | {"baseline": arguments.base}
    settings = Settings.of(given)
    gate = settings.gate
    store = open_store(settings.store, settings.storage)
    with Progress("comparing"):
        if arguments.more:
            reported, facts, records = _side_by_side([arguments.base, arguments.new, *arguments.more], gate, store)
        else:
            record = find(store, arguments.new)
            reported = _judge_again(record, arguments.new, given, Gate(), scope="checks", is_gated=gate.has_checks)
            facts = record.facts
            records = [run for run in (reported.compared_with, record) if isinstance(run, Record)]
        publish(reported, settings, gives_verdict=gate.has_checks)
    code = _conclude(arguments, reported, facts, records)
    return code if gate.has_checks else PASSED


def _side_by_side(references: list[str], gate: Gate, store: Store) -> tuple[view.ReportedRun, RunFacts, list[Record]]:
    """Judge several records as the variants of one run. Return that run, its facts and the records."""
    if gate.needs_a_baseline:
        raise UsageError("--no-regression and delta() compare two runs. Name two, or use thresholds.")
    records = [find(store, reference) for reference in references]
    run = SideBySide(records)
    gate = gate if gate.has_checks else replace(gate, no_gate=True)
    summary = summarize(judge(run, gate, None, "checks", [record.gate for record in reversed(records)]))
    head = records[-1].head | {"id": ", ".join(record.id for record in records), "metadata": {}}
    return view.ReportedRun(head, summary, run.results, steps_of=run.steps_of), run.facts, records


def accept(arguments: Namespace, given: Json) -> int:
    """Make a recorded run's scores the baseline."""
    settings = Settings.of(given)
    with Progress("reading the record"):
        store = open_store(settings.store, settings.storage)
        record = find(store, arguments.reference)
        reason = arguments.reason and escape_surrogates(arguments.reason)
        options = acceptance.AcceptOptions(
            to=arguments.to,
            reason=reason,
            only_new=arguments.only_new,
            allow_partial=arguments.allow_partial,
            unscored=given.get("unscored"),
            force=arguments.force,
        )
        accepted = acceptance.accept_record(record, store, options)
    if arguments.json:
        print(json.as_json(accepting.as_data(record, accepted)))
    else:
        display(accepting.render(record, accepted, is_in_store=not arguments.to))
    return PASSED


def _settings_of_record(record: Record, settings: Settings, given: Json) -> Settings:
    """Return the settings with the record's own experiment, suite and arguments, for commands that repeat its run."""
    arguments = [*record.facts.arguments, *commands.as_arguments(given)]
    return replace(settings, experiment=record.experiment, suite=record.suite, arguments=arguments)


def _judge_again(
    record: Record, reference: str, given: Json, gate: Gate, scope: Scope, is_gated: bool
) -> view.ReportedRun:
    """Judge a record by `gate`, with the options that were `given` on top.

    `reference` is how the user named the record. Unless it `is_gated`, the checks are shown and not enforced.
    """
    settings = _settings_of_record(record, Settings.of(given, gate), given)
    settings.gate.validate()
    baselines = finalize.find_baselines(settings, record.jobs, record.facts.notes)
    pairing = baselines.pair(record) if baselines else None
    if pairing:
        this_run = before.ThisRun(record.experiment, record.suite, str(record.metadata.get("git_sha")), record.jobs)
        before.show_before(pairing, record, this_run, settings)
    gate = settings.gate if is_gated else replace(settings.gate, no_gate=True)
    judged = finalize.JudgedRun(record, settings, pairing, judge(record, gate, pairing, scope, [record.gate]))
    judged.find_changes(record.head)
    return judged.reported(record.head, judged.summary(), Advisor(record, settings, _lasting_name(record, reference)))


def _as_recorded(record: Record, summary: Summary, name: str, settings: Settings) -> view.ReportedRun:
    """Return a record with its stored verdict.

    The commands in its advice call the run by `name`, as in this store its id may be another run's.
    """
    settings = replace(_settings_of_record(record, settings, {}), gate=record.gate)
    earlier = summary["comparison"]["before"] if summary["comparison"] else None
    return view.ReportedRun(
        head=record.head,
        summary=Advisor(record, settings, name).complete(summary),
        results=record.results,
        history=lambda: finalize.history_of(record.head, summary, record, settings),
        baseline=before.find_again(open_store(settings.store, settings.storage), earlier) if earlier else None,
        steps_of=record.steps_of,
    )


def _lasting_name(record: Record, reference: str) -> str:
    """Return the record's path or id, for a command to run later, when `latest` may be another run."""
    return reference if Path(reference).is_file() else record.id


def _conclude(arguments: Namespace, reported: view.ReportedRun, facts: RunFacts, records: Sequence[Record] = ()) -> int:
    """Print a run, under a heading for each record that it is from, and return the exit code for its verdict."""
    if arguments.json:
        print(json.render(reported), end="")
    else:
        titles = (f"{record.experiment} {record.id}: {view.description(record.head)}" for record in records)
        heading: list[Line] = [(escape_for_terminal(title), "bold") for title in titles]
        display([*heading, *terminal.render(reported, has_every_key=bool(records))])
    return finalize.exit_code(reported.summary, facts)
