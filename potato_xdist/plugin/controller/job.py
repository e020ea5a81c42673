"""This module holds one pytest command's share of a run: its folder, and the shard that describes it."""

import os
import secrets
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest

from potato_xdist import provenance
from potato_xdist.config.commands import shareable
from potato_xdist.config.settings import Settings
from potato_xdist.config.values import parse_budget
from potato_xdist.errors import InputError, UsageError, WriteError
from potato_xdist.finalize import find_baselines, require_shared_cases
from potato_xdist.plugin import startup
from potato_xdist.plugin.channel import Peer
from potato_xdist.plugin.controller import conditions, new_baseline
from potato_xdist.plugin.controller.early_stop import EarlyStop
from potato_xdist.plugin.controller.planned_run import require_rules_that_can_fail
from potato_xdist.plugin.controller.preparation import EarlierRun
from potato_xdist.plugin.controller.resume import JobEnds, Resumed, find_resumed
from potato_xdist.plugin.controller.workspace import Workspace, earlier_jobs, identify_run, remove_start_marks
from potato_xdist.plugin.messages import JobDetails, Plan
from potato_xdist.provenance import git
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
from potato_xdist.shards.jobs import ShardScan, current_build, file_name, find_jobs
from potato_xdist.store.baselines import Baselines
from potato_xdist.util.text import escape_surrogates


class Job:
    """A `Job` is this pytest command, as the controller sees it.

    To make one is to check all that can be checked before a test runs, and then to begin the controller's shard.
    """

    def __init__(self, config: pytest.Config, settings: Settings, plan: Plan | None, start_marks: list[Path]) -> None:
        """`plan` is None if collection never finished. `start_marks` are removed once the job's own shard exists."""
        if plan and config.getoption("dist", "no") == "each":
            raise UsageError(
                "--dist each runs every eval case once in each worker. Use --dist load or --potato-repeat."
            )
        self.plan = plan
        self.id = secrets.token_hex(6)
        self.notes: list[str] = plan.notes if plan else []
        self.hints = plan.hints if plan else {}
        self.gaps: list[str] = []  # the reasons why the run is incomplete
        self.writers: set[str] = set()  # the workers that must have a shard
        self.earlier_run: EarlierRun | None = None  # the run that --potato-where looks at
        self._config = config
        self._settings = settings
        self._dead_workers: set[str] = set()
        self._relayed: dict[str, ShardWriter] = {}  # the shards that we write for workers, by role
        self._lock = threading.Lock()

        # These steps may refuse the job, and so come before its shard exists.
        self.workspace = Workspace(config, settings)
        self.head = self._describe()
        self._watcher = startup.watcher(config, settings)
        self._ends = JobEnds.of(config, settings)
        self._note_provenance()
        resumed = self._resume()
        self.kept = resumed.kept if resumed else []  # the tests that need not run again
        self._resumed_jobs = resumed.chain if resumed else []
        self.baselines = self._find_baselines()
        self.early_stop = self._prepare_early_stop(resumed)
        self.folder = self._claim_folder()
        self.paid_answers = self._folder_of_paid_answers()
        self._keeps_answers = bool(settings.budget) or self.paid_answers.exists()

        self._file = ShardWriter(self.path(CONTROLLER), self.head)
        remove_start_marks(start_marks)
        if self.head.conditions:
            self._ends.begin(self.id, self.folder)
        if plan:
            self._write_plan(plan)
            if settings.gate.makes_a_baseline:
                plan.warnings.append(new_baseline.announcement(plan, settings))

    def _describe(self) -> Head:
        """Return the first entry of the job's shard. Later steps add its conditions and the jobs before it."""
        settings = self._settings
        return Head(
            job=self.id,
            role=CONTROLLER,
            run=identify_run(self._config.rootpath, settings),
            part=settings.shard[0] if settings.shard else 1,
            attempt=provenance.ci_attempt(),
            build=current_build(),
            started=time.time(),
            plan=self.plan.digests if self.plan else None,
            gate=settings.gate,
            no_sync=settings.no_sync,
            presplit=settings.presplit,
            evals=settings.evals,
            repeat=settings.repeat,
            labels=settings.labels,
            watches_calls=bool(settings.calls),
            instant_replay=settings.instant_replay,
            has_dollar_budget=bool(settings.budget and not parse_budget(settings.budget).is_in_tokens),
            arguments=shareable(settings.arguments),
        )

    def _note_provenance(self) -> None:
        if self.plan and self.workspace.root:
            self.head.conditions = conditions.at_start(self._config, self._settings, self.plan, self._watcher)
        reason = "" if self.head.run.commit else git.why_no_commit(self._config.rootpath)
        if reason:
            self.notes.append(f"the commit isn't recorded: {escape_surrogates(reason)}")

    def _resume(self) -> Resumed | None:
        """Find the jobs that this one continues, and name them in its head."""
        if not (self._settings.resume and self.head.conditions and self.workspace.root):
            return None
        notes: list[str] = []
        resumed = find_resumed(self.workspace.root, self.head, self._watcher, self._ends, notes)
        self.add_notes(notes)
        if resumed:
            self.head.resumes = [job.id for job in resumed.chain]
            self.head.watches_calls |= any(job.head.watches_calls for job in resumed.chain)
        return resumed

    def _find_baselines(self) -> Baselines | None:
        """Return what to compare with. A part has no baselines, as `merge` finds them. Nor has a run that makes one."""
        if not self.plan or self._settings.shard or self._settings.gate.makes_a_baseline:
            return None
        baselines = find_baselines(self._settings, self.head.resumes, self.notes)
        if baselines and self.plan.cases and not self._settings.gate.no_gate:
            require_shared_cases(baselines, [case.id for case in self.plan.cases])
            require_rules_that_can_fail(self.plan, self._settings.gate, baselines)
        return baselines

    def _prepare_early_stop(self, resumed: Resumed | None) -> EarlyStop | None:
        plan = self.plan
        if not plan or not plan.sampling:
            return None
        early_stop = EarlyStop(plan, plan.sampling, self._settings.gate, self.baselines)
        if resumed:
            early_stop.keep(resumed.run.results(), set(self.kept))
        return early_stop

    def _claim_folder(self) -> Path:
        """Lock the folder for the shards, and name in the head the jobs that ran this part there before."""
        resumed_folder = self._resumed_jobs[-1].files[CONTROLLER].path.parent if self._resumed_jobs else None
        folder = self.workspace.claim(self.id, resumed_folder)
        self.head.follows = sorted(earlier_jobs(folder, self.head.run, self.head.part).union(self.head.resumes))
        return folder

    def _folder_of_paid_answers(self) -> Path:
        """Return where the models' answers are kept, so that a resume need not pay for them again."""
        # A part's shards are uploaded, and its answers must not go with them.
        private = Path(self._settings.store) if self._settings.shard else self.folder
        first_job = self.head.resumes[0] if self.head.resumes else self.id
        return private / f"answers-{first_job}"

    def _write_plan(self, plan: Plan) -> None:
        for entry in (OwnTests(plan.tests), OwnCases(plan.cases), plan.functions, plan.chosen, OtherTests(plan.others)):
            self._file.write(entry)

    def _shards(self) -> list[Path]:
        return list(self.folder.glob(self.path("*").name))

    def worker_shards(self) -> list[Path]:
        """Return the shards that the workers have begun so far."""
        return [path for path in self._shards() if path != self.path(CONTROLLER)]

    def path(self, role: str) -> Path:
        """Return the path of one process's shard. `role` is a worker's id, or `CONTROLLER`."""
        return self.folder / file_name(self.head.run, self.head.part, self.id, role)

    def name(self, nodeid: str) -> str:
        """Return a test's name in the shards."""
        return escape_surrogates(self.plan.aliases.get(nodeid, nodeid) if self.plan else nodeid)

    @property
    def cases_to_run(self) -> int:
        """Return the number of eval tests that this job runs. Those that a resume keeps are left out."""
        return len({case.test for case in self.plan.cases}.difference(self.kept)) if self.plan else 0

    def details_for(self, peer: Peer, is_scheduled: bool) -> JobDetails:
        """Return what one process needs to run its tests. `is_scheduled` tells whether our scheduler hands them out."""
        details = JobDetails(
            kept=self.kept,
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
        """Add notes for the summary. Those of a part say which part it is."""
        label = "part {}/{}: ".format(*self._settings.shard) if self._settings.shard else ""
        self.notes += (label + escape_surrogates(note) for note in notes)

    def relay(self, role: str, line: bytes) -> int:
        """Write a line for a worker that may not see this disk, and return its offset."""
        with self._lock:
            if role not in self._relayed:
                self._relayed[role] = ShardWriter(self.path(role), self.head.for_worker(role))
            return self._relayed[role].append(line)

    def add_gap(self, message: str) -> None:
        """Add a reason why the run is incomplete, unless it is known."""
        if message not in self.gaps:
            self.gaps.append(message)

    def worker_died(self, role: str) -> None:
        if role not in self._dead_workers:
            self._dead_workers.add(role)
            self.notes.append(f"the worker {role} died; what it had logged is kept")
            self._write(WorkerDown(role))

    def outcomes_of(self, role: str) -> dict[str, str]:
        """Return the outcome of each test, as far as a dead worker's shard tells."""
        index = ResultIndex()
        outcomes = index.start_part()
        with suppress(InputError):  # It wrote no shard, or else the verdict will name the damage.
            shard = Shard.open(self.path(role))
            shard.verify()
            index.read(shard)
        return outcomes

    def record_crash(self, nodeid: str) -> None:
        """Record that this test was running when its worker died."""
        self._write(Crash(self.name(nodeid)))

    def seal(self, seal: Seal) -> ShardScan:
        """Complete the seal and write it, which marks the job as finished. Return the shards that count."""
        seal.files = self._sealed_files()
        if self.early_stop and self.early_stop.is_settled:
            seal.sampling = self.early_stop.sampling
        elif self.early_stop and not seal.stopped:
            self.notes.append(f"the run didn't stop early, as {self.early_stop.why_not}")
        seal.notes = self.notes
        seal.gaps = self.gaps
        seal.seen = self._watcher.take()
        self._write(seal)
        for file in (self._file, *self._relayed.values()):
            file.close()
        earlier = [shard.path for job in self._resumed_jobs for shard in job.files.values()]
        return find_jobs([*filter(os.path.exists, earlier), *self._shards()])

    def _sealed_files(self) -> list[SealedFile]:
        """Return the name and size of each other shard that counts, by which a reader finds one that is lost or cut."""
        files = [
            SealedFile(job.id, role, shard.path.name, shard.size)
            for job in self._resumed_jobs
            for role, shard in job.files.items()
        ]
        scan = find_jobs(self._shards())
        written = scan.jobs[self.id].files if self.id in scan.jobs else {}
        # A worker that reported a test is listed even if its shard has gone, so that the run shows as incomplete.
        for role in sorted((self.writers | written.keys()) - {CONTROLLER}):
            size = written[role].size if role in written else 0
            files.append(SealedFile(self.id, role, self.path(role).name, size))
        return files

    def _write(self, entry: Entry) -> None:
        try:
            self._file.write(entry)
        except WriteError as error:
            self.add_gap(escape_surrogates(str(error)))
