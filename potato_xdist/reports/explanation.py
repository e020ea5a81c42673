"""The words with which the terminal, the comment and the page explain a red run."""

from collections.abc import Iterator

from potato_xdist.model.results import FAULTY
from potato_xdist.model.summary import Cause, Changes, ErrorGroup, Part, Summary, Where, WorstCase
from potato_xdist.reports.view import Experiment
from potato_xdist.util.text import apart, as_typed, counted, listing, number


def typed_ids(experiment: Experiment) -> dict[str, str]:
    """Each id that the summary names, as it was typed."""
    summary = experiment.summary
    ids = [case["id"] for case in summary["culprits"]] + [group["example"] for group in summary["errors"]]
    ids += summary["disagreement"]["examples"] if summary["disagreement"] else []
    typed = {case: as_typed(case) for case in ids}
    # Only a case's result knows its respelling, so read them only if an id may have one.
    if any("_" in name.partition("[")[2] and not name.isascii() for name in typed.values()):
        typed |= {each.id: as_typed(each.id, each.respelling) for each in experiment.results() if each.id in typed}
    return typed


def with_typed_ids(experiment: Experiment) -> Summary:
    """A copy of the summary, to show to people."""
    summary, typed = experiment.summary.copy(), typed_ids(experiment)
    summary["culprits"] = [{**case, "id": typed[case["id"]]} for case in summary["culprits"]]
    summary["errors"] = [{**group, "example": typed[group["example"]]} for group in summary["errors"]]
    summary["causes"] = [
        {**cause, "cases": [typed.get(case, case) for case in cause["cases"]]} for cause in summary["causes"]
    ]
    if noisy := summary["disagreement"]:
        summary["disagreement"] = {**noisy, "examples": [typed[case] for case in noisy["examples"]]}
    return summary


def where(cause: Cause) -> str | None:
    """None for a cause that has nothing to do with scores."""
    found = cause["where"]
    if not found:
        return "no slice stands out" if cause["is_searched"] else None
    return f"{slice_name(found)}: {contrast(found, cause['key'])}"


def contrast(found: Where, key: str | None) -> str:
    """How the slice did, and how the rest did."""
    others = "that variant's other" if found["variant"] else "the other"
    inside, rest = found["inside"], found["rest"]
    return (
        f"{key} {_level(inside)} in its {counted(inside['cases'], 'case')}, "
        f"and {_level(rest)} in {others} {rest['cases']:,}"
    )


def slice_name(found: Where) -> str:
    name = f"{found['kind']} {found['name']}"
    return f"{name}, with {found['variant']}" if found["variant"] else name


def _level(part: Part) -> str:
    if part["before"] is None:
        return f"is {number(part['after'])}"
    if part["before"] == part["after"]:
        return f"stayed at {number(part['after'])}"
    return f"went from {' to '.join(apart(part['before'], part['after']))}"


def what_changed(changes: Changes | None, most_files: int) -> str | None:
    """Since the baseline. None if nothing is known."""
    if not changes:
        return None
    parts = list(_changed_models(changes))
    if changes["files"]:
        shown = changes["files"][:most_files]
        more = len(changes["files"]) - len(shown) + changes["more_files"]
        parts.insert(0, listing(shown, most_files) + (f" and {counted(more, 'more file')}" if more else ""))
    elif changes["files"] is not None:
        parts.insert(0, "nothing that git tracks (other files and variables aren't compared)")
    elif changes["commit"]:
        parts.append(f"git can't list the files, as it lacks a commit (the baseline's is {changes['commit'][:8]})")
    if changes["untracked"]:
        parts.append(f"perhaps {listing(changes['untracked'], most_files)}, which the run uses and git doesn't track")
    return "; ".join(parts) or None


def _changed_models(changes: Changes) -> Iterator[str]:
    before, now = changes["models_before"], changes["models"]
    if before and now and before != now:
        yield f"the models called are {listing(now, 5)}, and were {listing(before, 5)}"


def examples(cause: Cause, summary: Summary) -> list[WorstCase]:
    by_id = {case["id"]: case for case in summary["culprits"]}
    return [by_id[case] for case in cause["cases"] if case in by_id]


def other_errors(summary: Summary) -> list[ErrorGroup]:
    """Those that no cause lists, as a pass rate or --potato-unscored may allow them."""
    return [] if any(cause["has_errors"] for cause in summary["causes"]) else summary["errors"]


def error_heading(group: ErrorGroup) -> str:
    """Without the error's message, which may be private."""
    heading = f"{group['type']} in {counted(group['cases'], 'case')}"
    if group["place"]:
        heading += f", at {group['place']}"
    if group["other_places"]:
        heading += f" and {counted(group['other_places'], 'other place')}"
    return heading


def reason(case: WorstCase) -> str:
    """What is wrong with a case, in a few words."""
    if case["reason"] == "regressed":
        return f"{case['key']} went from {' to '.join(apart(case['before'], case['score']))}"
    if case["key"]:
        return f"{case['key']} = {number(case['score'])}"
    outcome = case["reason"]
    if outcome not in FAULTY:
        return outcome
    what = outcome if case["error_type"] == outcome else f"{outcome} with {case['error_type']}"
    return f"{what} at {case['place']}" if case["place"] else what
