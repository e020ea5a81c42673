"""A shard that says only that a part has started. It stands for the part until the job's own shard replaces it."""

import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from potato_xdist import provenance
from potato_xdist.config.settings import Settings
from potato_xdist.errors import WriteError
from potato_xdist.shards.builds import current_build
from potato_xdist.shards.entries import START_MARK, Head, RunIdentity
from potato_xdist.shards.files import ShardWriter
from potato_xdist.shards.jobs import file_name, job_in_name
from potato_xdist.util.private_folder import make_private_folder


def identify_run(root: Path, settings: Settings) -> RunIdentity:
    commit = provenance.commit(root)
    run_id = settings.run_id or provenance.ci_run_id() or commit or "local"
    return RunIdentity(run_id, commit, settings.experiment, settings.suite, settings.shard[1] if settings.shard else 1)


def earlier_jobs(folder: Path, run: RunIdentity, part: int) -> set[str]:
    """The ids of the jobs that have left shards of this part in the folder."""
    return set(filter(None, map(job_in_name, folder.rglob(file_name(run, part, "*", "*")))))


def leave_start_mark(root: Path, settings: Settings) -> list[Path]:
    """Returns the marks for the job to remove: this one, and those of the part's earlier executions."""
    assert settings.shard
    folder, run, part = Path(settings.store, "shards"), identify_run(root, settings), settings.shard[0]
    head = Head(
        job=secrets.token_hex(6),
        role=START_MARK,
        run=run,
        part=part,
        attempt=provenance.ci_attempt(),
        build=current_build(),
    )
    make_private_folder(Path(settings.store))
    with suppress(WriteError, OSError):  # the job's own shard will fail too, and say why
        head.follows = sorted(earlier_jobs(folder, run, part))
        ShardWriter(folder / file_name(run, part, head.job, START_MARK), head).close()
        return list(folder.glob(file_name(run, part, "*", START_MARK)))
    return []


def remove_start_marks(marks: Iterable[Path]) -> None:
    for mark in marks:
        with suppress(OSError):
            mark.unlink()
