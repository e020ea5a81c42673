"""Tells the current run from older ones whose shards are still there, as in a CI workspace that persists."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from potato_xdist import provenance
from potato_xdist.shards.entries import Build, Head
from potato_xdist.util.text import escape_surrogates

# Each is the same in every build of one pipeline.
_PIPELINES = ("GITHUB_WORKFLOW", "CI_PIPELINE_SOURCE", "BUILDKITE_PIPELINE_SLUG", "SYSTEM_DEFINITIONID")


def current_build() -> Build | None:
    jenkins_job = os.environ.get("BUILD_TAG", "").rpartition("-")[0]
    pipeline = next(filter(None, map(os.environ.get, _PIPELINES)), jenkins_job)
    return Build(build_id, escape_surrogates(pipeline)) if (build_id := provenance.ci_run_id()) else None


@dataclass
class CurrentRun:
    """The run that the surroundings of `merge` name."""

    run_id: str | None
    build: Build | None
    commit: str
    has_paths: bool  # whether the user chose the input, and so may mean another run

    @classmethod
    def here(cls, has_paths: bool) -> "CurrentRun":
        run_id = escape_surrogates(os.environ.get("POTATO_EVAL_RUN_ID", "").strip()) or None
        build = current_build()
        return cls(run_id, build, "" if build else provenance.commit(Path.cwd()), has_paths)

    @property
    def name(self) -> str:
        names = [f"run {self.run_id}"] if self.run_id else []
        if self.build:
            names.append(f"CI run {self.build.id}")
        elif self.commit:
            names.append(f"commit {self.commit}")
        return " of ".join(names)

    def is_run_of(self, heads: Sequence[Head]) -> bool:
        """`heads` are those of one run's jobs."""
        run = heads[0].run
        if self.run_id not in (None, run.id):
            return False
        if self.build:
            return self.build.id in {run.id, *(head.build.id for head in heads if head.build)}
        return not (self.commit and run.commit) or run.commit == self.commit

    def may_stand_in(self, heads: Sequence[Head]) -> bool:
        """Whether this run may be merged, though it isn't the current one: a later pipeline can judge it."""
        pipeline = self.build and self.build.pipeline
        if pipeline and any(head.build and head.build.pipeline == pipeline for head in heads):
            return False
        return self.has_paths or bool(self.build and self.run_id == heads[0].run.id)
