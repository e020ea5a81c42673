"""The one place that decides whether a run is green."""

from potato_xdist.model.summary import Check, Summary, Verdict


def decide(summary: Summary) -> Verdict:
    if summary["gaps"]:
        return "incomplete"
    if summary["problems"] or any(fails_the_run(check, summary) for check in summary["checks"]):
        return "failed"
    return "passed" if summary["enforced"] else "not gated"


def is_red(verdict: str | None) -> bool:
    return verdict in ("failed", "incomplete")


def fails_the_run(check: Check, summary: Summary) -> bool:
    """--potato-no-gate doesn't excuse failed tests, so a pass rate holds without the gate too."""
    is_pass_rate = check["key"] is None and check["actual"] is not None
    return not check["passed"] and not check.get("is_open") and (summary["enforced"] or is_pass_rate)


def add_problem(summary: Summary, problem: str) -> None:
    summary["problems"].append(problem)
    summary["verdict"] = decide(summary)
