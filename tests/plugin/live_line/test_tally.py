"""The live line's figures, from real shards."""

from potato_xdist.config.gate import Gate
from potato_xdist.plugin.live_line import JobProgress


def test_each_subcase_counts_in_the_mean(project):
    project.suite("""
    def test_loop(potato_eval):
        for n in range(3):
            potato_eval.subcase(n).log_feedback("correct", n > 0)
    def test_one(potato_eval):
        potato_eval.log_feedback("correct", True)
    """).pytest("--potato-shard=1/1 --potato-experiment=d").expect(0)
    shards = [path for path in project.path.rglob("*.jsonl") if b'"t":"end"' in path.read_bytes()]
    assert JobProgress(lambda: shards, 2, Gate()).line(1) == "2/2 done in 0:01, correct 0.750"
