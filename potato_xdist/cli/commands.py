"""What each command does. `given` holds the options from its command line and the environment."""

from argparse import Namespace
from dataclasses import fields, replace
from pathlib import Path

from potato_xdist import finalize
from potato_xdist.cli.console import Progress, display
from potato_xdist.errors import PASSED, PotatoError
from potato_xdist.reports import data, terminal, view
from potato_xdist.reports.stale import remove_reports
from potato_xdist.results import Findings, Json
from potato_xdist.scoring.comparison import Pairing
from potato_xdist.scoring.verdict import Scope, judge
from potato_xdist.settings import Gate, Settings
from potato_xdist.shards.builds import CurrentRun
from potato_xdist.shards.jobs import find_jobs, select_jobs
from potato_xdist.shards.merge import Run
from potato_xdist.store.backends import open_store
from potato_xdist.store.record import Record
from potato_xdist.store.references import find
from potato_xdist.text import inert

_GATE_OPTIONS = {each.name for each in fields(Gate)}


def merge(arguments: Namespace, given: Json) -> int:
    settings = Settings.of(given)
    remove_reports(settings.report)
    paths = arguments.paths or [Path(settings.store, "shards")]
    with Progress("reading shards") as progress:
        try:
            run = Run(select_jobs(find_jobs(paths), arguments.run_id, CurrentRun.here(bool(arguments.paths))))
            settings = _settings_of(run, given)
            baseline = finalize.baseline_for(settings, settings.experiment, run.jobs, run.findings.notes)
        except PotatoError as error:
            refusal = finalize.report_refusal(error, settings)
            if arguments.json:
                print(data.json_report(refusal), end="")
            raise
        progress.stage = "scoring"
        experiment = finalize.finalize(run, settings, baseline, paths, arguments.allow_partial, progress.track)
    return _conclude(arguments, experiment, run.findings)


def _settings_of(run: Run, given: Json) -> Settings:
    """The jobs' own settings, with what `merge` was given on top."""
    of_jobs: Json = {"suite": run.about.suite}
    if "experiment" not in given:
        of_jobs |= {"experiment": run.about.dataset, "no_sync": run.no_sync}
    settings = Settings.of(of_jobs | given, run.gate)
    settings.gate.validate()
    return settings


def list_runs(arguments: Namespace, given: Json) -> int:
    settings = Settings.of(given)
    store = open_store(settings.store, settings.storage)
    with Progress("reading records"):
        heads = [each.head for each in store.records() if arguments.dataset in (None, each.head["dataset_name"])]
    if arguments.json:
        print(data.as_json([*map(data.public_head, heads)]))
    else:
        display(terminal.render_list(heads) if heads else [(inert(f"no runs in {store.folder}"), "")])
    display([(inert(f"left out: {problem}"), "yellow") for problem in store.damaged], to_stderr=True)
    return PASSED


def show(arguments: Namespace, given: Json) -> int:
    settings = Settings.of(given)
    with Progress("reading the record"):
        store = open_store(settings.store, settings.storage)
        record = find(store, arguments.reference)
        is_judging = not _GATE_OPTIONS.isdisjoint(given)
        if is_judging or not record.summary:
            # Checks that are given take the place of the run's own. A baseline's id means nothing in another store.
            gate = replace(record.gate, baseline=None, no_gate=False)
            if "threshold" in given or "no_regression" in given:
                gate = replace(gate, threshold=[], no_regression=[])
            experiment = _judge_again(record, Settings.of(given, gate), "run")
            if not is_judging:  # Potato's record, which has no verdict
                experiment.summary["verdict"] = "not gated"
        else:
            experiment = finalize.present(record, record.head, record.summary, None, store)
        finalize.report(experiment, settings, gives_verdict=is_judging)
    code = _conclude(arguments, experiment, record.findings)
    return code if is_judging or experiment.has_lost_a_report else PASSED


def compare(arguments: Namespace, given: Json) -> int:
    settings = Settings.of(given | {"baseline": arguments.base})
    with Progress("comparing"):
        record = find(open_store(settings.store, settings.storage), arguments.new)
        experiment = _judge_again(record, settings, "checks")
        if not settings.gate.has_checks and experiment.summary["verdict"] == "passed":
            experiment.summary["verdict"] = "not gated"
        finalize.report(experiment, settings, gives_verdict=settings.gate.has_checks)
    code = _conclude(arguments, experiment, record.findings)
    return code if settings.gate.has_checks or experiment.has_lost_a_report else PASSED


def _judge_again(record: Record, settings: Settings, scope: Scope) -> view.Experiment:
    settings.gate.validate()
    own = record.head["metadata"].get("jobs") or [record.id]
    baseline = finalize.baseline_for(settings, record.head["dataset_name"], own, record.findings.notes)
    pairing = Pairing(record, baseline) if baseline else None
    summary = judge(record, settings.gate, pairing, scope)
    return finalize.present(record, record.head, summary, pairing, open_store(settings.store, settings.storage))


def _conclude(arguments: Namespace, experiment: view.Experiment, findings: Findings) -> int:
    if arguments.json:
        print(data.json_report(experiment), end="")
    else:
        title: list[terminal.Line] = [] if arguments.run is merge else [(inert(experiment.title), "bold")]
        display([*title, *terminal.render(experiment)])
    return finalize.exit_code(experiment.summary, findings)
