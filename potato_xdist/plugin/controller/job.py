"""One pytest command's share of a run: its folder, and the shard that describes it."""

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
        self.gaps: list[str] = []
        self.writers: set[str] = set()  # the workers that must have a shard
        self.earlier_run: EarlierRun | None = None  # of --potato-where
        self._config = config
        self._settings = settings
        self._dead: set[str] = set()
        self._relayed: dict[str, ShardWriter] = {}
        self._lock = threading.Lock()

        self.workspace = Workspace(config, settings)
        self.head = self._describe()
        self._watcher = startup.watcher(config, settings)
        self._ends = JobEnds.of(config, settings)
        self._note_provenance()
        resumed = self._resume()
        self.kept = resumed.kept if resumed else []  # the tests that need not run again
        self._earlier = resumed.chain if resumed else []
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
        if plan and settings.gate.makes_a_baseline:
            plan.warnings.append(new_baseline.announcement(plan, settings))

    def _describe(self) -> Head:
        config, settings = self._config, self._settings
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
        if not self.head.run.commit and (reason := git.why_no_commit(self._config.rootpath)):
            self.notes.append(f"the commit isn't recorded: {escape_surrogates(reason)}")

    def _resume(self) -> Resumed | None:
        """Finds the jobs that this one continues, and names them in its head."""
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
        """A part has none, as `merge` finds them. Nor has a run that makes one."""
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
        """Locks the folder for the shards, and names in the head the jobs that ran this part there before."""
        resumed_folder = self._earlier[-1].files[CONTROLLER].path.parent if self._earlier else None
        folder = self.workspace.claim(self.id, resumed_folder)
        self.head.follows = sorted(earlier_jobs(folder, self.head.run, self.head.part).union(self.head.resumes))
        return folder

    def _folder_of_paid_answers(self) -> Path:
        """A part's shards are uploaded, and its answers must not go with them."""
        private = Path(self._settings.store) if self._settings.shard else self.folder
        first_job = self.head.resumes[0] if self.head.resumes else self.id
        return private / f"answers-{first_job}"

    def _write_plan(self, plan: Plan) -> None:
        for entry in (OwnTests(plan.tests), OwnCases(plan.cases), plan.functions, plan.chosen, OtherTests(plan.others)):
            self._file.write(entry)

    def _shards(self) -> list[Path]:
        return list(self.folder.glob(self.path("*").name))

    def worker_shards(self) -> list[Path]:
        """Those that have been begun so far."""
        return [path for path in self._shards() if path != self.path(CONTROLLER)]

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
        label = "part {}/{}: ".format(*self._settings.shard) if self._settings.shard else ""
        self.notes += (label + escape_surrogates(note) for note in notes)

    def relay(self, role: str, line: bytes) -> int:
        """Writes a line for a worker that may not see this disk, and returns its offset."""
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
        index = ResultIndex()
        outcomes = index.start_part()
        with suppress(InputError):  # it wrote none, or else the verdict will name the damage
            shard = Shard.open(self.path(role))
            shard.verify()
            index.read(shard)
        return outcomes

    def blame(self, nodeid: str) -> None:
        """For the death of its worker."""
        self._write(Crash(self.name(nodeid)))

    def seal(self, seal: Seal) -> ShardScan:
        """Mark the job as finished, with the size of each file that counts. Returns those files."""
        seal.files = [
            SealedFile(job.id, role, shard.path.name, shard.size)
            for job in self._earlier
            for role, shard in job.files.items()
        ]
        scan = find_jobs(self._shards())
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
        return find_jobs([*filter(os.path.exists, earlier), *self._shards()])

    def _write(self, entry: Entry) -> None:
        try:
            self._file.write(entry)
        except WriteError as error:
            self.add_gap(escape_surrogates(str(error)))
