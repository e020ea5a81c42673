import pytest

from potato_xdist.api.case import Attempt, handle_of
from potato_xdist.model.results import CaseKey
from potato_xdist.shards.entries import Head, RunIdentity
from potato_xdist.shards.files import Shard, ShardWriter
from potato_xdist.shards.journal import Journal


@pytest.fixture
def blank(tmp_path):
    head = Head(job="j", role="main", run=RunIdentity("local", "", None, "ci", 1), part=1, attempt=1)
    writer = ShardWriter(tmp_path / "shard.jsonl", head)
    handle = handle_of(Attempt(Journal(writer), CaseKey("t", "t")))
    handle.stored = lambda: {
        each["key"]: (each["score"], each["comment"]) for each in Shard.open(writer.path).entries("score")
    }
    yield handle
    writer.close()


@pytest.fixture
def case(blank):
    blank.log_inputs("question")
    blank.log_outputs("kitten")
    blank.log_reference_outputs("kitty")
    return blank
