"""One pytest command's share of a run: its folder, and the shard that describes it."""

import os
import secrets
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest

from potato_xdist import provenance
from potato_xdist.config.allowances import parse_budget
from potato_xdist.config.settings import Settings
from potato_xdist.errors import InputError, UsageError, WriteError
from potato_xdist.finalize import find_baselines
from potato_xdist.plugin.channel import Peer
from potato_xdist.plugin.controller import conditions
from potato_xdist.plugin.controller.early_stop import EarlyStop
from potato_xdist.plugin.controller.resume import find_resumed
from potato_xdist.plugin.controller.start_mark import earlier_jobs, identify_run, remove_start_marks
from potato_xdist.plugin.controller.workspace import Workspace
from potato_xdist.plugin.invocation import startup
from potato_xdist.plugin.invocation.options import collecting_arguments
from potato_xdist.plugin.messages import JobDetails, Plan
from potato_xdist.provenance import git
from potato_xdist.shards.builds import current_build
from potato_xdist.shards.entries import (
    CONTROLLER,
    Crash,
    Entry,
    Head,
    OtherTests,
    OwnCases,
    OwnTests,
    Seal,
    SealedFile,
    WorkerDown,
)
from potato_xdist.shards.files import Shard, ShardWriter
from potato_xdist.shards.index import ResultIndex
from potato_xdist.shards.jobs import ShardScan, file_name, find_jobs
from potato_xdist.store.baselines import Baselines
from potato_xdist.store.earlier import EarlierRun
from potato_xdist.util.text import escape_surrogates


class Job:
    """Making one checks all that can be checked before a test runs. `plan` is None if collection never finished."""

    def __init__(self, config: pytest.Config, settings: Settings, plan: Plan | None, start_marks: list[Path]) -> None:
        if plan and config.getoption("dist", "no") == "each":
            raise UsageError(
                "--dist each runs every eval case once in each worker. Use --dist load or --potato-repeat."
            )
        self.plan = plan
        self.id = secrets.token_hex(6)
        self.notes: list[str] = plan.notes if plan else []
        self.hints = plan.hints if plan else {}
        self._label = "part {}/{}: ".format(*settings.shard) if settings.shard else ""
        self.gaps: list[str] = []
        self.writers: set[str] = set()  # the workers that must have a shard
        self._dead: set[str] = set()
        self._relayed: dict[str, ShardWriter] = {}
        self._lock = threading.Lock()
        self.workspace = Workspace(config, settings)
        self.head = self._describe(config, settings)

        self._watcher = startup.watcher(config, settings)
        if plan and self.workspace.root:
            self.head.conditions = conditions.at_start(config, settings, plan, self._watcher)
        if not self.head.run.commit and (reason := git.why_no_commit(config.rootpath)):
            self.notes.append(f"the commit isn't recorded: {escape_surrogates(reason)}")

        resumed = None
        if settings.resume and self.head.conditions and self.workspace.root:
            notes: list[str] = []
            resumed = find_resumed(self.workspace.root, self.head, self._watcher, notes)
            self.add_notes(notes)
        self.kept = resumed.kept if resumed else []
        self._earlier = resumed.chain if resumed else []
        self.head.resumes = [job.id for job in self._earlier]
        self.baselines = self._find_baselines(settings, plan) if plan and not settings.shard else None

        self.earlier_run: EarlierRun | None = None  # of --potato-where
        self.early_stop = None
        if plan and plan.sampling:
            self.early_stop = EarlyStop(plan, plan.sampling, settings.gate, self.baselines, self.head.replays_calls)
            if resumed:
                self.early_stop.keep(resumed.run.results(), set(self.kept))

        last = self._earlier[-1].files[CONTROLLER].path.parent if self._earlier else None
        self.folder = self.workspace.claim(self.id, last)
        self.head.follows = sorted(earlier_jobs(self.folder, self.head.run, self.head.part).union(self.head.resumes))
        # A part's shards are uploaded, and its answers must not go with them.
        private = Path(settings.store) if settings.shard else self.folder
        self.paid_answers = private / f"answers-{(self.head.resumes or [self.id])[0]}"
        self._keeps_answers = bool(settings.budget) or self.paid_answers.exists()
        self.head.watches_calls = bool(settings.calls) or any(job.head.watches_calls for job in self._earlier)
        self._file = ShardWriter(self.path(CONTROLLER), self.head)
        remove_start_marks(start_marks)
        if plan:
            self._file.write(OwnTests(plan.tests))
            self._file.write(OwnCases(plan.cases))
            self._file.write(plan.functions)
            self._file.write(plan.chosen)
            self._file.write(OtherTests(plan.others))

    def _describe(self, config: pytest.Config, settings: Settings) -> Head:
        return Head(
            job=self.id,
            role=CONTROLLER,
            run=identify_run(config.rootpath, settings),
            part=settings.shard[0] if settings.shard else 1,
            attempt=provenance.ci_attempt(),
            build=current_build(),
            started=time.time(),
            plan=self.plan.digests if self.plan else None,
            gate=settings.gate,
            no_sync=settings.no_sync,
            presplit=settings.presplit,
            repeat=settings.repeat,
            labels=settings.labels,
            replays_calls=settings.calls in ("reuse", "offline"),
            has_dollar_budget=bool(settings.budget and not parse_budget(settings.budget).is_in_tokens),
            arguments=collecting_arguments(config),
        )

    def _find_baselines(self, settings: Settings, plan: Plan) -> Baselines | None:
        baselines = find_baselines(settings, self.head.resumes, self.notes)
        if baselines and plan.cases and not settings.gate.no_gate:
            baselines.require_any_of([case.id for case in plan.cases])
        return baselines

    def path(self, role: str) -> Path:
        return self.folder / file_name(self.head.run, self.head.part, self.id, role)

    def name(self, nodeid: str) -> str:
        """A test's name in the shards."""
        return escape_surrogates(self.plan.aliases.get(nodeid, nodeid) if self.plan else nodeid)

    @property
    def cases_to_run(self) -> int:
        return len({case.test for case in self.plan.cases}.difference(self.kept)) if self.plan else 0

    def details_for(self, peer: Peer, is_scheduled: bool) -> JobDetails:
        details = JobDetails(
            self.kept,
            job_id=self.id,
            conditions=self.head.conditions,
            is_scheduled=is_scheduled,
            watches_calls=self.head.watches_calls,
        )
        if peer.shares_disk:
            details.shard = (str(self.path(peer.role)), self.head.for_worker(peer.role))
            details.paid_answers = str(self.paid_answers) if self._keeps_answers else None
        return details

    def add_notes(self, notes: list[str]) -> None:
        self.notes += (self._label + escape_surrogates(note) for note in notes)

    def relay(self, role: str, line: bytes) -> int:
        with self._lock:
            if role not in self._relayed:
                self._relayed[role] = ShardWriter(self.path(role), self.head.for_worker(role))
            return self._relayed[role].append(line)

    def add_gap(self, message: str) -> None:
        if message not in self.gaps:
            self.gaps.append(message)

    def worker_died(self, role: str) -> None:
        if role not in self._dead:
            self._dead.add(role)
            self.notes.append(f"the worker {role} died; what it had logged is kept")
            self._write(WorkerDown(role))

    def outcomes_of(self, role: str) -> dict[str, str]:
        """By test, as far as a dead worker's shard tells."""
        rows = ResultIndex()
        outcomes = rows.start_part()
        with suppress(InputError):  # it wrote none, or else the verdict will name the damage
            shard = Shard.open(self.path(role))
            shard.verify()
            rows.read(shard)
        return outcomes

    def blame(self, nodeid: str) -> None:
        self._write(Crash(self.name(nodeid)))

    def seal(self, seal: Seal) -> ShardScan:
        """Mark the job as finished, with the size of each file that counts. Returns those files."""
        seal.files = [
            SealedFile(job.id, role, shard.path.name, shard.size)
            for job in self._earlier
            for role, shard in job.files.items()
        ]
        scan = find_jobs(self.folder.glob(self.path("*").name))
        written = scan.jobs[self.id].files if self.id in scan.jobs else {}
        for role in sorted((self.writers | written.keys()) - {CONTROLLER}):
            size = written[role].size if role in written else 0
            seal.files.append(SealedFile(self.id, role, self.path(role).name, size))
        if self.early_stop and self.early_stop.is_settled:
            seal.sampling = self.early_stop.sampling
        elif self.early_stop and not seal.stopped:
            self.notes.append(f"the run didn't stop early, as {self.early_stop.why_not}")
        seal.notes, seal.gaps, seal.seen = self.notes, self.gaps, self._watcher.take()
        self._write(seal)
        for file in (self._file, *self._relayed.values()):
            file.close()
        earlier = [shard.path for job in self._earlier for shard in job.files.values()]
        return find_jobs([*filter(os.path.exists, earlier), *self.folder.glob(self.path("*").name)])

    def _write(self, entry: Entry) -> None:
        try:
            self._file.write(entry)
        except WriteError as error:
            self.add_gap(escape_surrogates(str(error)))
