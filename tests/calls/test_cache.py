"""The cache, and each complaint that users have of other caches."""

import json
import os
import shutil
import signal
import zlib

import pytest
from harness import finish, wait_until
from model_server import COOKIE, KEY
from suites import ASK, judged, usage

from potato_xdist.calls.cache import Cache, CacheableRequest

REUSE, OFFLINE = "--potato-calls reuse", "--potato-calls offline"


def outputs(project):
    return [trial["outputs"] for result in project.results().values() for trial in result["trials"] or [result]]


def entries(project):
    return sorted(project.store.glob("cache/*/*/*.z"))


def test_a_rerun_pays_only_for_what_changed(project, server):
    project.suite(judged(100)).pytest(f"{REUSE} --potato-concurrency 4").expect(0, "200 made")
    first = usage(project)
    project.pytest(REUSE, LONG=99).expect(0, "0 made; 200 reused, which saved $0.036")
    assert (len(server.seen), usage(project), project.record()["aggregate_scores"]["correct"]) == (200, first, 0)
    assert project.record()["details"]["summary"]["model_calls"]["reused"]["calls"] == 200
    project.pytest(f"{REUSE} --potato-concurrency 8 --potato-threads", JUDGE="stricter").expect(0, "100 reused")
    assert ["stricter" in each for each in server.seen[200:]] == [True] * 100


def test_trials_repeats_and_retries_get_answers_of_their_own(project, server):
    project.suite(f"""{ASK}
def test_case(potato_eval):
    potato_eval.log_outputs(answers := [ask("the same"), ask("the same")])
    assert not answers[0].endswith(" 1")
""")
    options = "--potato-repeat 2 -p rerunfailures --reruns 1"
    project.pytest(f"{REUSE} {options}").expect(0, "6 made")
    first = outputs(project)
    project.pytest(f"{OFFLINE} {options}").expect(0, "6 reused")
    assert (outputs(project), len({answer for answers in first for answer in answers})) == (first, 4)
    project.pytest("--potato-calls refresh").expect(0, "2 made")
    fresh = outputs(project)
    project.pytest(OFFLINE).expect(0)
    assert outputs(project) == fresh != first[:1]


@pytest.mark.parametrize("call", ["post('broken')", "post('broken politely')", "post('cut', stream=True)"])
def test_an_error_or_a_cut_stream_is_not_stored_and_its_retry_takes_its_place(project, server, call):
    project.suite(f"""{ASK}
def test_case(potato_eval):
    for _ in range(int(os.environ["TRIES"])):
        last = {call}
""")
    project.pytest(REUSE, TRIES=1).expect(0)
    assert not entries(project)
    server.seen.clear()
    project.pytest(REUSE, TRIES=2).expect(0)
    project.pytest(OFFLINE, TRIES=1).expect(0, "1 reused")


def test_a_stream_that_the_test_leaves_early_is_not_stored(project, server):
    project.suite(f"""{ASK}
def test_case(potato_eval):
    body = {{"model": "gpt-4o-mini", "messages": ["slowly"], "stream": True}}
    request = client.build_request("POST", os.environ["URL"] + "/v1/chat/completions", json=body)
    pool.append(lines := client.send(request, stream=True).iter_lines())
    next(lines)
pool = []
""")
    server.go_on = lambda: wait_until(project.records)
    project.pytest(REUSE).expect(0, "1 made for an unknown sum")
    assert not entries(project)


def test_an_instant_replay_passes_no_gate_on_time_and_spoils_no_timings(project, server):
    server.delay, gate = 0.1, "--potato-threshold 'usage.seconds<=0.15'"
    for _ in range(2):
        project.suite(judged(2)).pytest(f"{REUSE} {gate} --potato-instant-replay").expect(
            1, "THRESHOLD FAILED: usage.seconds"
        )
    assert min(json.loads((project.path / ".pytest_cache/v/potato-xdist/timings").read_text()).values()) >= 0.2


def test_a_miss_shows_what_changed_even_if_it_is_swallowed_and_no_record_has_the_prompt(project, server):
    project.suite(f"""{ASK}
import contextlib

def test_case(potato_eval):
    with contextlib.suppress(BaseException):
        ask("Be brief.\\n" + "word " * 99 + os.environ["TOPIC"])
""")
    project.pytest(OFFLINE, TOPIC="cats").expect(1, "holds no answer for this case")
    project.pytest(REUSE, TOPIC="cats").expect(0)
    done = project.pytest(f"{OFFLINE} --potato-report=r.html", TOPIC="dogs").expect(
        1, "1 raised an error", 'word cats"', "dogs"
    )
    assert ("Be brief" in done.out, len(server.seen)) == (False, 1)
    assert not [
        path for path in [project.path / "r.html", *project.path.rglob("*.json*")] if b"dogs" in path.read_bytes()
    ]


def test_a_client_that_cannot_be_cached_does_not_run_offline(project, server):
    call = "urllib.request.urlopen(os.environ['URL'] + '/v1/chat/completions', b'{\"model\": \"m\"}')"
    project.suite(f"import urllib.request\ndef test_case(potato_eval): {call}")
    project.pytest(OFFLINE).expect(1, "can't be cached")
    assert not server.seen
    project.pytest(REUSE).expect(0, "through requests, urllib or boto3 can't be read or cached")


def test_no_key_or_cookie_is_stored_anywhere(project, server):
    project.suite(f"""{ASK}
def test_case(potato_eval):
    other = "Pq4Lm8Xz2Vb6Nc0Rt5Ws"
    ask("first")
    ask(f"my key is {{os.environ['OPENAI_API_KEY']}}", path=f"/v1/chat/completions?key={{other}}", api_key=other)
    ask("echo")
""")
    project.pytest(f"{REUSE} --potato-budget 9 --potato-report=r.html --potato-report=r.json").expect(0, "3 made")
    assert len(entries(project)) == 2
    files = [path for path in project.path.rglob("*") if path.is_file() and path.suffix not in (".py", ".pyc")]
    stored = b"".join(
        zlib.decompress(path.read_bytes()) if path.suffix == ".z" else path.read_bytes() for path in files
    )
    assert [secret for secret in (KEY, COOKIE[8:], "Pq4Lm8Xz") if secret.encode() in stored] == []
    project.pytest(REUSE, OPENAI_API_KEY=KEY[:-4] + "new1").expect(0, "1 reused")


@pytest.mark.slow
def test_a_kill_or_damage_costs_only_the_calls_concerned(project, server):
    server.delay = 0.01
    process = project.suite(judged(60)).start(f"{REUSE} --potato-concurrency 4")
    wait_until(lambda: len(server.seen) > 30)
    os.killpg(process.pid, signal.SIGKILL)
    finish(process)
    server.delay = 0
    project.pytest(REUSE).expect(0)
    assert len(server.seen) <= 120 + 4
    first = outputs(project)
    judges = [path for path in entries(project) if b"judge" in zlib.decompress(path.read_bytes())]
    for path, content in zip(judges, [b"", b"junk", judges[2].read_bytes()[:-5]], strict=False):
        path.write_bytes(content)
    project.pytest(REUSE).expect(0, "3 made")
    assert outputs(project) == first


def test_the_caches_of_several_jobs_combine_by_copying(project, server):
    project.suite(judged(4))
    for process in [project.start(f"{REUSE} --potato-shard {n}/2 --potato-store=job{n}") for n in (1, 2)]:
        finish(process).expect(0)
    for job in ("job1", "job2"):
        shutil.copytree(project.path / job / "cache", project.store / "cache", dirs_exist_ok=True)
    project.pytest(OFFLINE).expect(0, "0 made; 8 reused")


def test_a_cache_that_cannot_be_written_stops_the_run(project, server):
    project.suite(judged(5)).write("eval_store/cache", "a file in the way")
    project.pytest(REUSE).expect(1, "can't write to the cache", "INCOMPLETE")
    assert len(server.seen) == 2


def test_the_entries_used_longest_ago_go_first(project, server):
    project.suite(judged(3)).pytest(REUSE).expect(0)
    for path in entries(project):
        os.utime(path, (0, 0))
    project.pytest(f"{REUSE} -k 1").expect(0)
    room = sum(path.stat().st_size for path in entries(project) if path.stat().st_mtime)
    Cache(project.store / "cache").prune(room, down_to=room)
    assert len(entries(project)) == 2
    project.pytest(f"{OFFLINE} -k 1").expect(0)


@pytest.mark.parametrize(("limit", "is_pruned"), [(10**6, False), (5_000, True)])
def test_only_a_cache_over_its_limit_is_looked_at_whole(tmp_path, monkeypatch, limit, is_pruned):
    for number in range(1_000):
        path = tmp_path / f"{number % 50:02x}" / "caller" / f"{number}.z"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"0123456789")
    walked, walk = [], os.walk
    monkeypatch.setattr(os, "walk", lambda top: walked.append(top) or walk(top))
    Cache(tmp_path).prune(limit, down_to=4_000)
    assert (tmp_path in walked, len(list(tmp_path.glob("*/*/*")))) == (is_pruned, 400 if is_pruned else 1_000)


def test_a_request_is_the_same_after_an_upgrade_and_not_after_a_real_change():
    def digest(body, address="https://host/v1/chat/completions"):
        return CacheableRequest(address, {}, body).digest

    schema = {"type": "object", "properties": {"reason": {}, "answer": {}}}
    body = {"model": "m", "messages": [{"role": "user", "content": "hi"}], "schema": schema}
    respelled = {"stream": False, "seed": None, **body, "messages": [{"content": "hi", "role": "user"}]}
    reordered = body | {"schema": {"type": "object", "properties": {"answer": {}, "reason": {}}}}
    others = [digest(reordered), digest(body | {"temperature": 0}), digest(body, "https://other/v1/chat/completions")]
    assert digest(dict(reversed(respelled.items()))) == digest(body) not in others
