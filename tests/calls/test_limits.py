"""Budgets and rate limits."""

import pytest
from harness import slow_after
from model_server import Handler
from suites import ASK, COST, judged, usage


@pytest.mark.parametrize(
    ("how", "in_flight"),
    slow_after(
        2, [("", 1), ("-n 4", 4), ("--potato-concurrency 32", 32), ("--potato-concurrency 32 --potato-threads", 32)]
    ),
)
def test_a_budget_is_overspent_by_at_most_the_calls_in_flight_and_a_resume_pays_nothing_twice(
    project, server, how, in_flight
):
    server.delay, allowed = (0.5 if in_flight > 4 else 0.005), 41
    swallowing = judged(60).replace(
        "    potato_eval.log_outputs", "    with suppress(Exception): potato_eval.log_outputs"
    )
    project.suite("from contextlib import suppress" + swallowing)
    done = project.pytest(f"{how} --potato-budget {allowed * 1100}tokens")
    done.expect(1, "INCOMPLETE: the budget of 45,100 tokens is spent", "not run")
    assert "failed" not in done.out
    assert allowed <= len(server.seen) < allowed + in_flight
    server.delay = 0
    project.pytest("--potato-resume").expect(0, "60 eval cases ran", "120 made")
    assert (len(server.seen), {each["usage.calls"] for each in usage(project).values()}) == (120, {2})
    assert not [*project.path.rglob("answers-*")]


def test_each_part_gets_its_share_and_a_budget_that_is_just_enough_is_no_failure(project, server):
    project.suite(judged(4))
    assert [part.code for part in project.parts(2, f"--potato-budget {7.9 * COST}")] == [0, 0]
    project.command("merge").expect(0, "8 made")
    project.parts(2, f"--potato-budget {5.9 * COST}")
    project.command("merge").expect(3, "is spent", "6 made")
    project.parts(2, "--potato-budget 1 --potato-resume")
    project.command("merge").expect(0, "8 made")
    assert len(server.seen) == 16


def test_reused_calls_need_no_budget(project, server):
    project.suite(judged(2)).pytest("--potato-calls reuse").expect(0)
    project.pytest("--potato-calls reuse --potato-budget 0").expect(0, "4 reused")


def test_a_429_is_retried_after_its_wait_which_is_outside_the_usage(project, server):
    project.suite(f"""{ASK}
def test_limited(potato_eval):
    ask("busy")
""")
    project.pytest("--potato-calls watch").expect(0, "1 made")
    refused_at, accepted_at = server.accepted_at
    assert usage(project)["test_limited"]["usage.seconds"] < 1 <= accepted_at - refused_at


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "refusals"), [("--potato-rate 8/s", range(3)), ("--potato-calls watch --potato-threads", range(1, 20))]
)
def test_no_case_is_lost_to_a_rate_limit(project, server, options, refusals):
    server.rate = 10
    project.suite(judged(7)).pytest(f"{options} --potato-concurrency 4").expect(0, "14 made")
    assert len(server.seen) - 14 in refusals


class TooLarge(Handler):
    def reply(self, document, status=200, **headers):
        if "enormous" in document["model"]:
            is_final = "Request too large" in self.server.seen[-1]
            document, status = {"error": {"message": "Request too large for gpt-4o" if is_final else "Not now"}}, 429
        super().reply(document, status, **headers)


@pytest.mark.slow
def test_a_request_that_is_always_refused_goes_back_to_its_test(project, server):
    server.RequestHandlerClass = TooLarge
    project.suite(judged(5) + "def test_large(potato_eval): ask('all of it', model='enormous')")
    project.pytest("--potato-calls watch -n 2").expect(1, "429 Too Many Requests", "5 passed", "10 made")
    assert 2 <= len(server.seen) - 10 <= 5


def test_a_request_that_is_too_large_is_not_sent_again(project, server):
    server.RequestHandlerClass = TooLarge
    project.suite(f"""{ASK}
def test_large(potato_eval):
    ask("Request too large", model="enormous")
""")
    project.pytest("--potato-calls watch").expect(1, "429 Too Many Requests")
    assert len(server.seen) == 1


class WithoutUsage(Handler):
    def reply(self, document, status=200, **headers):
        super().reply({"embedding": {"values": [0.5]}}, status, **headers)


EMBEDDING = f"""{ASK}
@pytest.mark.parametrize("n", range(2))
def test_case(potato_eval, n):
    for text in range(int(os.environ.get("TEXTS", 2))):
        client.post(os.environ["URL"] + "/v1beta/models/embedder:embedContent", json={{"content": text}})
    for _ in range(2):
        potato_eval.log_usage(os.environ.get("REPORTED", "embedder"), 10, 0, cost=0.25)
"""


def test_log_usage_covers_an_answer_without_usage(project, server):
    server.RequestHandlerClass = WithoutUsage
    options = "--potato-calls reuse --potato-threshold 'usage.seconds<=60' --potato-threshold 'sum(usage.cost)<=1'"
    project.suite(EMBEDDING).pytest(f"{options} --potato-budget 1").expect(0, "4 made for $1")
    project.pytest(f"{options} --potato-budget 0").expect(0, "0 made; 4 reused")


def test_log_usage_of_another_model_does_not_cover_it(project, server):
    server.RequestHandlerClass = WithoutUsage
    done = project.suite(EMBEDDING).pytest("--potato-budget 9", REPORTED="another")
    done.expect(1, "the budget can't be kept", "log_usage('embedder', ...)")


def test_a_budget_stops_a_case_that_never_gets_to_log_its_usage(project, server):
    server.RequestHandlerClass = WithoutUsage
    project.suite(EMBEDDING).pytest("--potato-budget 9", TEXTS=1000).expect(1, "the budget can't be kept")
    assert len(server.seen) == 101


def test_a_free_model_needs_no_usage(project, server):
    server.RequestHandlerClass = WithoutUsage
    project.suite(EMBEDDING).pytest("--potato-budget 9 --potato-price embedder=0,0", REPORTED="another").expect(0)
