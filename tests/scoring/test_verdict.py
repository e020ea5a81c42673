import pytest
from runs import Cases, case, judge

from potato_xdist.config.gate import Gate, parse_threshold
from potato_xdist.errors import UsageError
from potato_xdist.model.table import RunFacts
from potato_xdist.scoring.baseline import Baseline, Pairing


def check(cases, threshold, **gate):
    return judge(Cases(cases), Gate(threshold=[threshold], **gate))["checks"][0]


def scored(values, key="k"):
    return [case(f"f[{n}]", {key: value}) for n, value in enumerate(values)]


@pytest.mark.parametrize(
    ("statistic", "value"),
    [
        ("k", "0.4"),
        ("mean(k)", "0.4"),
        ("min(k)", "0.1"),
        ("max(k)", "0.7"),
        ("sum(k)", "1.6"),
        ("count(k)", "4"),
        ("median(k)", "0.4"),
        ("p90(k)", "0.67"),
        ("k[hard]", "0.15"),
        ("max(k[hard])", "0.2"),
    ],
)
def test_each_statistic_meets_its_own_value_from_both_sides_and_no_more(statistic, value):
    cases = [case(f"f[{n}]", {"k": n / 10}, tags=["hard"] * (n < 3)) for n in (1, 2, 6, 7)]
    bounds = [f">={value}", f"<={value}", f">={float(value) + 1e-12}", f"<={float(value) - 1e-12}"]
    assert [check(cases, statistic + bound)["passed"] for bound in bounds] == [True, True, False, False]


@pytest.mark.parametrize("key", ["tool_use:search", "a b.c/d", "f1(macro)", "bleu[4]", "pass@1", "k=5", "Größe"])
def test_real_keys_can_be_gated(key):
    cases = [case("f", {key: 0.5}, tags=["t"])]
    for threshold in (f"{key}=0.5", f"min({key}) >= .5", f"mean({key}[t])<=5e-1"):
        assert check(cases, threshold)["actual"] == 0.5


@pytest.mark.parametrize(
    "text",
    [
        "",
        "k",
        "=1",
        "k=",
        "k>1",
        "k<1",
        "k==1",
        "k=>1",
        "k=nan",
        "k=1e999",
        "k=80%",
        "avg(k)>=1",
        "mean()>=1",
        "p101(k)<=1",
        "pass@0(k)>=1",
        "mean(k>=1",
    ],
)
def test_a_malformed_threshold_is_refused(text):
    with pytest.raises(UsageError):
        parse_threshold(text)


@pytest.mark.parametrize(
    ("values", "threshold", "line"),
    [
        ([1, 1, 1, 0, 0], "k=0.8", "k = 0.600 < 0.8"),
        ([0.5], "k=1", "k = 0.500 < 1.0"),
        ([2.00001], "p95(k)<=2", "p95(k) = 2.00001 > 2"),
        ([-1e-5], "k>=0", "k = -0.0000100 < 0"),
        ([1], "count(k)>=2", "count(k) = 1 < 2"),
        ([1], "count(typo)<=2", "count(typo) = n/a > 2"),
        ([1], "k[none]>=0", "k[none] = n/a < 0"),
        ([0.5], "pass@1(k)>=0", "pass@1(k) = n/a < 0"),
    ],
)
def test_a_miss_is_worded_exactly(values, threshold, line):
    assert check(scored(values), threshold)["message"][0] == f"THRESHOLD FAILED: {line}"


def test_trials_are_averaged_first():
    trials = {"a": [1, 0, 0], "b": [1, 1]}
    cases = [case(name, {"k": score}, trial=n) for name in trials for n, score in enumerate(trials[name])]
    actual = [
        check(cases, f"{name}(k)>=0")["actual"] for name in ("mean", "min", "count", "pass@2", "pass^2", "pass@3")
    ]
    assert actual == [2 / 3, 1 / 3, 2, 5 / 6, 1 / 2, None]
    assert judge(Cases(cases), Gate())["disagreement"] == {"cases": 1, "examples": ["t.py::a"]}


@pytest.mark.parametrize(
    ("others", "known", "must"),
    [
        ([case("f[1]", {}, "errored")], {}, True),
        ([case("f[1]", {"j": 1}, "failed")], {}, True),
        ([case("f[1]", {})], {"marked_keys": {"t.py::f": []}}, True),
        ([case("f[2]", {}, "skipped"), case("f[3]", {}, "xfailed")], {}, False),
        ([case("g[0]", {}, "crashed")], {}, True),
        ([case("g[0]", {"j": 1})], {}, True),
        ([case("g[0]", {}, "errored")], {"marked_keys": {"t.py::g": ["j"]}}, False),
        ([case("g[0]", {}, "errored")], {"proved_keys": {"t.py::g": []}}, False),
        ([case("g[0]", {"j": 1})], {"proved_keys": {"t.py::g": ["j", "k"]}}, True),
        ([case("g[0]", {"j": 1})], {"marked_keys": {"t.py::g": ["j", "k"]}}, True),
    ],
)
def test_which_cases_must_have_a_score(others, known, must):
    run = Cases([case("f[0]", {"k": 1}), *others], RunFacts(**known))
    assert judge(run, Gate(["k=1"]))["checks"][0]["passed"] != must


def test_a_zero_never_helps():
    cases = [case("f[0]", {"k": 4}, tags=["t"]), case("f[1]", {}, "errored")]
    passed = {text: check(cases, text, unscored="zero")["passed"] for text in ("k>=2", "k>=3", "k<=9", "count(k)>=2")}
    assert passed == {"k>=2": True, "k>=3": False, "k<=9": False, "count(k)>=2": False}
    assert check(cases, "k[t]>=4")["passed"]


def test_the_pass_rate_leaves_out_skips():
    outcomes = ["passed"] * 3 + ["failed", "errored", "skipped", "xfailed"]
    cases = Cases([case(f"f[{n}]", {}, outcome) for n, outcome in enumerate(outcomes)])
    verdicts = [judge(cases, Gate(min_pass_rate=rate))["verdict"] for rate in ("0.6", "0.61", None)]
    assert verdicts == ["passed", "failed", "failed"]


def compare(before, after, **gate):
    return judge(after, Gate(**gate), Pairing(after, Baseline("base", before)))


def test_direction_decides_what_a_regression_is():
    low, high = Cases(scored(range(30))), Cases(scored([n * 1.1 for n in range(30)]))
    verdicts = [
        compare(*runs, no_regression=[rule])["verdict"]
        for rule in ("k:higher", "k:lower")
        for runs in ((low, high), (high, low))
    ]
    assert verdicts == ["passed", "failed", "failed", "passed"]


def test_a_comparison_counts_each_kind_of_case():
    before = Cases([*scored([1, 0, 1, 1, 1]), case("gone", {"k": 1})])
    after = Cases([*scored([0, 1, 0, 0, 1]), case("new", {"k": 1})])
    summary = compare(before, after, no_regression=["k"], threshold=["delta(k)>=-0.3"])
    (change,) = summary["comparison"]["keys"]
    assert [change[name] for name in ("paired", "regressed", "improved", "new", "gone")] == [5, 3, 1, 1, 1]
    assert summary["checks"][0]["message"][0] == "THRESHOLD FAILED: delta(k) = -0.400 < -0.3"
    assert "lost in the noise" in change["caution"]


@pytest.mark.parametrize(
    ("before", "after", "threshold", "shown", "passed"),
    [
        (0.0002, 0.00021, "delta(k)<=5%", "5%", True),
        (0.0002, 0.000211, "delta(k)<=5%", "5.50%", False),
        (-10, -11, "delta(k)>=-5%", "-10%", False),
        (0, 0, "delta(k)<=5%", "0%", True),
        (0, 1, "delta(k)<=5%", "n/a", False),
    ],
)
def test_a_delta_in_percent_is_of_the_baselines_mean(before, after, threshold, shown, passed):
    (found,) = compare(Cases(scored([before] * 5)), Cases(scored([after] * 5)), threshold=[threshold])["checks"]
    assert (found["shown"], found["passed"]) == (shown, passed)


@pytest.mark.parametrize(("old", "new", "why"), [(5, 5, ""), (10, 21, "10 of 21"), (10, 20, "")])
def test_a_comparison_needs_enough_pairs(old, new, why):
    runs = Cases(scored([1] * old)), Cases(scored([1] * new))
    for found in compare(*runs, no_regression=["k"], threshold=["delta(k)>=0"])["checks"]:
        assert (found["passed"], why in "".join(found["message"])) == (not why, True)


def test_errors_that_count_as_zero_do_so_in_the_baseline_too():
    def run(erring):
        return Cases([case(f"f[{n}]", {}, "errored") if n in erring else case(f"f[{n}]", {"k": 1}) for n in range(40)])

    gate = {"no_regression": ["k"], "unscored": "zero", "min_pass_rate": "0"}
    assert compare(run(range(8)), run(range(8, 16)), **gate)["verdict"] == "passed"
    assert compare(run([]), run(range(8, 16)), **gate)["verdict"] == "failed"


def test_a_key_that_the_baseline_lacks_fails_its_rule():
    summary = compare(Cases(scored([1], "j")), Cases(scored([1])), no_regression=["k"])
    assert (summary["verdict"], summary["checks"][0]["shown"]) == ("failed", "n/a")
