"""Adds the commands to a summary. A record holds only their data, as each reader needs commands of their own."""

import posixpath
from dataclasses import dataclass, replace

from potato_xdist.config import commands
from potato_xdist.config.commands import Command
from potato_xdist.config.origins import in_ci
from potato_xdist.config.settings import Settings
from potato_xdist.model.results import function_of
from potato_xdist.model.summary import Offer, Summary
from potato_xdist.model.table import RunData, trials_of

_MOST_TESTS = 10  # node ids in one command, unless a single case has more trials


@dataclass(frozen=True)
class Advisor:
    """Knows how a run was started, and where it is kept."""

    run: RunData
    settings: Settings
    record: str | None = None  # the id or the path of its record
    shards: str | None = None  # or else the folder of its shards

    @property
    def for_sharing(self) -> "Advisor":
        """The advisor for all but the terminal."""
        return replace(self, settings=replace(self.settings, arguments=commands.shareable(self.settings.arguments)))

    def complete(self, summary: Summary) -> Summary:
        """Return a copy of the summary, with its commands."""
        summary = self.with_rerun(summary)
        summary["causes"] = [
            {**cause, "details": [*cause["details"], *self._lines(cause["offers"])]} for cause in summary["causes"]
        ]
        summary["checks"] = [
            {**check, "message": [*check["message"], *self._lines(check["offers"])]} for check in summary["checks"]
        ]
        return summary

    def with_rerun(self, summary: Summary) -> Summary:
        """Return a copy of the summary, with the command that runs its worst cases."""
        if not summary["where"]:  # there are none, or it is an older record, with a command of its own
            return summary.copy()
        rerun = self._rerun(summary, summary["where"])
        return {**summary, "rerun": rerun and str(rerun), "rerun_needs": list(rerun.withheld) if rerun else []}

    def _rerun(self, summary: Summary, condition: str) -> Command | None:
        if in_ci():
            tests = self._worst_tests(summary)
            return commands.rerun_tests(tests, self.settings) if tests else None
        source = self.record or self.shards
        return commands.rerun_where(condition, source, self.settings) if source else None

    def _worst_tests(self, summary: Summary) -> list[str]:
        """Return the node ids of the first of the worst cases, from the folder where pytest was started."""
        table = self.run.table
        trials: dict[str, list[str]] = {case["id"]: [] for case in summary["culprits"]}
        for case, test in zip(table.ids, table.tests, strict=True):
            if case in trials:
                trials[case].append(_node_id(test))
        tests: set[str] = set()
        for own in trials.values():
            if tests and len(tests.union(own)) > _MOST_TESTS:
                break
            tests.update(own)
        root = self.run.findings.selection.root
        return sorted(tests if root == "." else (posixpath.join(root, test) for test in tests))

    def _lines(self, offers: list[Offer]) -> list[str]:
        lines = []
        for offer in offers:
            first, *later = self._way_to_accept(offer)
            lines += [f"{offer['occasion']}, {first}", *later]
        return lines

    def _way_to_accept(self, offer: Offer) -> list[str]:
        settings, trials = self.settings, offer["trials"]
        if offer["is_record"]:
            return [commands.way_past_a_named_run(settings)]
        # A run of fewer trials would make a blunter baseline, and a sample is none at all.
        is_fit = trials_of(self.run) >= trials and not self.run.findings.sampling
        return commands.way_to_accept(settings, offer["only_new"], trials, self.record if is_fit else None)


def _node_id(test: str) -> str:
    """Return the test's whole function if its parameters may have lost a folder or a secret on their way to us."""
    parameters = test.removeprefix(function_of(test))
    return function_of(test) if "/" in parameters or "redacted-" in parameters else test
