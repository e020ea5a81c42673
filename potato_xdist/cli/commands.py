"""Colour and progress, where a person is watching.

What each command does. `given` holds the options from its command line and the environment.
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
_QUIET_SECONDS = 2


def display(lines: Iterable[Line], to_stderr: bool = False) -> None:
    file = sys.stderr if to_stderr else sys.stdout
    has_colour = file.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    file.writelines(
        f"\x1b[{_STYLES[style]}m{text}\x1b[0m\n" if has_colour and style else f"{text}\n" for text, style in lines
    )


class Progress:
    """A status line on a terminal's stderr, once the work has taken two seconds."""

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
        return self._counting(results, total) if self._thread else results

    def _counting(self, results: Iterator[Result], total: int) -> Iterator[Result]:
        for done, result in enumerate(results):
            if not done % 1_000:
                self.stage = f"recording {done:,} of {total:,} cases"
            yield result
        self.stage = "finishing"

    def _show(self) -> None:
        start, width = time.monotonic(), 0
        while not self._is_done.wait(0.2 if width else _QUIET_SECONDS):
            line = f"{self.stage} ({time.monotonic() - start:.0f} s)"
            width = max(width, len(line))
            print(f"\r{line:{width}}", end="", file=sys.stderr, flush=True)
        if width:
            print(f"\r{'':{width}}\r", end="", file=sys.stderr, flush=True)


_GATE_OPTIONS = {each.name for each in fields(Gate)}


def merge(arguments: Namespace, given: Json) -> int:
    settings = Settings.of(given)
    paths = arguments.paths or [Path(settings.store, "shards")]
    with Progress("reading shards") as progress:
        try:
            selected = select_jobs(find_jobs(paths), arguments.run_id, CurrentRun.here(bool(arguments.paths)))
            run = Run(selected, may_differ=settings.may_differ)
            settings = _settings_of(run, given)
            baselines = finalize.find_baselines(settings, run.jobs, run.findings.notes)
        except PotatoError as error:
            refusal = finalize.report_refusal(error, settings)
            if arguments.json:
                print(json.render(refusal), end="")
            raise
        progress.stage = "scoring"
        pairing = baselines.pair(run) if baselines else None
        experiment = finalize.finalize(
            run, settings, pairing, paths, allow_partial=arguments.allow_partial, track=progress.track
        )
    return _conclude(arguments, experiment, run.findings)


def _settings_of(run: Run, given: Json) -> Settings:
    """The jobs' own settings, with what `merge` was given on top."""
    of_jobs: Json = {"suite": run.about.suite}
    if "experiment" not in given:
        of_jobs |= {"experiment": run.about.dataset, "no_sync": run.no_sync}
    arguments = [*run.findings.arguments, *commands.as_arguments(given)]
    settings = replace(Settings.of(of_jobs | given, run.gate), arguments=arguments)
    settings.gate.validate()
    return settings


def list_runs(arguments: Namespace, given: Json) -> int:
    settings = Settings.of(given)
    store = open_store(settings.store, settings.storage)
    with Progress("reading records"):
        heads = [each.head for each in store.records() if arguments.experiment in (None, each.dataset)]
    if arguments.json:
        print(json.as_json(list(map(json.public_head, heads))))
    else:
        display(terminal.render_list(heads) if heads else [(escape_for_terminal(f"no runs in {store.folder}"), "")])
    display(
        [(escape_for_terminal(f"left out: {problem}"), "yellow") for problem in store.damaged.values()], to_stderr=True
    )
    return PASSED


def show_history(arguments: Namespace, given: Json) -> int:
    settings = Settings.of(given)
    store = open_store(settings.store, settings.storage)
    with Progress("reading the history"):
        every = [each for each in Series.all_in(store) if arguments.experiment in (None, each.dataset)]
        found = [(each, past) for each in every if (past := each.current())]
    if arguments.json:
        print(json.as_json([history.as_data(each.dataset, each.suite, past) for each, past in found]))
    elif not found:
        display([(escape_for_terminal(f"no history in {store.folder}: record runs with --potato-experiment"), "")])
    else:
        display(line for each, past in found for line in history.render(f"{each.dataset}, suite {each.suite}", past))
    damaged = (path for each in every for path in each.damaged)
    display(
        [(escape_for_terminal(f"left out: {path} is damaged. Delete it."), "yellow") for path in damaged],
        to_stderr=True,
    )
    return PASSED


def show(arguments: Namespace, given: Json) -> int:
    settings = Settings.of(given)
    if arguments.where is not None:
        return _show_cases(arguments, settings)
    with Progress("reading the record"):
        store = open_store(settings.store, settings.storage)
        record = find(store, arguments.reference)
        is_judging = not _GATE_OPTIONS.isdisjoint(given)
        if is_judging or not record.summary:
            # Checks that are given take the place of the run's own. A baseline's id means nothing in another store.
            gate = replace(record.gate, baseline=None, no_gate=False)
            if "threshold" in given or "no_regression" in given:
                gate = replace(gate, threshold=[], no_regression=[])
            # Unasked, this is Potato's record or a baseline file, which has no verdict.
            experiment = _judge_again(record, arguments.reference, given, gate, "run", is_judging)
        else:
            experiment = _as_recorded(record, record.summary, _lasting_name(record, arguments.reference), settings)
        publish(experiment, settings, gives_verdict=is_judging)
    code = _conclude(arguments, experiment, record.findings, [record])
    return code if is_judging else PASSED


def _show_cases(arguments: Namespace, settings: Settings) -> int:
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
    title = f"{record.dataset} {record.id}: {len(picked):,} of {of_all}, where {arguments.where}"
    display([(escape_for_terminal(title), "bold")])
    display(whole_cases.render(cases, record.steps_of))
    return PASSED


def _conditions(arguments: Namespace) -> list[Condition]:
    for option in arguments.options:
        if option.group != "store" and getattr(arguments, option.field):
            raise UsageError(f"--where only prints cases, so it can't go with --{option.name}. Run `show` for each.")
    try:
        conditions, source = parse_where(arguments.where or " ")  # an empty one is refused as a blank one is
    except UsageError as error:
        raise UsageError(f"--where={arguments.where!r}: {error}") from None
    if source:
        raise UsageError(f"--where looks at the run that `show` is given. Leave out `in {source}`.")
    return conditions


def compare(arguments: Namespace, given: Json) -> int:
    given = given if arguments.more else given | {"baseline": arguments.base}
    settings = Settings.of(given)
    gate, store = settings.gate, open_store(settings.store, settings.storage)
    with Progress("comparing"):
        if arguments.more:
            experiment, findings, records = _side_by_side([arguments.base, arguments.new, *arguments.more], gate, store)
        else:
            record = find(store, arguments.new)
            experiment, findings = (
                _judge_again(record, arguments.new, given, Gate(), "checks", gate.has_checks),
                record.findings,
            )
            records = [each for each in (experiment.compared_with, record) if isinstance(each, Record)]
        publish(experiment, settings, gives_verdict=gate.has_checks)
    code = _conclude(arguments, experiment, findings, records)
    return code if gate.has_checks else PASSED


def _side_by_side(references: list[str], gate: Gate, store: Store) -> tuple[view.ReportedRun, RunFacts, list[Record]]:
    if gate.needs_a_baseline:
        raise UsageError("--no-regression and delta() compare two runs. Name two, or use thresholds.")
    records = [find(store, each) for each in references]
    run = SideBySide(records)
    gate = gate if gate.has_checks else replace(gate, no_gate=True)
    summary = summarize(judge(run, gate, None, "checks", [each.gate for each in reversed(records)]))
    head = records[-1].head | {"id": ", ".join(each.id for each in records), "metadata": {}}
    return view.ReportedRun(head, summary, run.results, steps_of=run.steps_of), run.findings, records


def accept(arguments: Namespace, given: Json) -> int:
    settings = Settings.of(given)
    with Progress("reading the record"):
        store = open_store(settings.store, settings.storage)
        record = find(store, arguments.reference)
        reason = arguments.reason and escape_surrogates(arguments.reason)
        request = acceptance.AcceptOptions(
            arguments.to, reason, arguments.only_new, arguments.allow_partial, given.get("unscored"), arguments.force
        )
        accepted = acceptance.accept_record(record, store, request)
    if arguments.json:
        print(json.as_json(accepting.as_data(record, accepted)))
    else:
        display(accepting.render(record, accepted, is_in_store=not arguments.to))
    return PASSED


def _settings_of_record(record: Record, settings: Settings, given: Json) -> Settings:
    arguments = [*record.findings.arguments, *commands.as_arguments(given)]
    return replace(settings, experiment=record.dataset, suite=record.suite, arguments=arguments)


def _judge_again(
    record: Record, reference: str, given: Json, gate: Gate, scope: Scope, is_gated: bool
) -> view.ReportedRun:
    """Judge it by `gate`, with what was `given` on top."""
    settings = _settings_of_record(record, Settings.of(given, gate), given)
    settings.gate.validate()
    baselines = finalize.find_baselines(settings, record.jobs, record.findings.notes)
    pairing = baselines.pair(record) if baselines else None
    if pairing:
        this_run = before.ThisRun(record.dataset, record.suite, str(record.metadata.get("git_sha")), record.jobs)
        before.show_before(pairing, record, this_run, settings)
    gate = settings.gate if is_gated else replace(settings.gate, no_gate=True)
    judged = finalize.JudgedRun(record, settings, pairing, judge(record, gate, pairing, scope, [record.gate]))
    judged.find_changes(record.head)
    return judged.experiment(record.head, judged.summary(), Advisor(record, settings, _lasting_name(record, reference)))


def _as_recorded(record: Record, summary: Summary, name: str, settings: Settings) -> view.ReportedRun:
    """The commands in its advice call the run by `name`, as in this store its id may be another run's."""
    settings = replace(_settings_of_record(record, settings, {}), gate=record.gate)
    reference = summary["comparison"]["before"] if summary["comparison"] else None
    return view.ReportedRun(
        record.head,
        Advisor(record, settings, name).complete(summary),
        record.results,
        lambda: finalize.history_of(record.head, summary, record, settings),
        before.find_again(open_store(settings.store, settings.storage), reference) if reference else None,
        steps_of=record.steps_of,
    )


def _lasting_name(record: Record, reference: str) -> str:
    """For a command to run later, when `latest` may be another run."""
    return reference if Path(reference).is_file() else record.id


def _conclude(
    arguments: Namespace, experiment: view.ReportedRun, findings: RunFacts, records: Sequence[Record] = ()
) -> int:
    if arguments.json:
        print(json.render(experiment), end="")
    else:
        titles = (f"{each.dataset} {each.id}: {view.description(each.head)}" for each in records)
        heading: list[terminal.Line] = [(escape_for_terminal(title), "bold") for title in titles]
        display([*heading, *terminal.render(experiment, has_every_key=bool(records))])
    return finalize.exit_code(experiment.summary, findings)
