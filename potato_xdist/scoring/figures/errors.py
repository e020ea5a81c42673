"""Groups a run's errors by their type."""

from collections import defaultdict

from potato_xdist.model.summary import ErrorGroup
from potato_xdist.model.table import RunData


def group_errors(run: RunData) -> list[ErrorGroup]:
    """The commonest first, and failed assertions last."""
    table, groups = run.table, []
    cases: dict[str, dict[str | None, set[str]]] = defaultdict(lambda: defaultdict(set))
    for row, (kind, place) in table.errors.items():
        cases[kind][place].add(table.ids[row])
    for kind, by_place in cases.items():
        place = min(by_place, key=lambda each: (not each, -len(by_place[each]), each))
        groups.append(
            ErrorGroup(
                type=kind,
                cases=len(set().union(*by_place.values())),
                place=place,
                other_places=len(by_place.keys() - {place, None}),
                example=min(by_place[place]),
                error=None,
            )
        )
    examples = run.results({group["example"] for group in groups}) if groups else ()
    errors = {
        (result.id, trial.fault, trial.place): trial.error
        for result in examples
        for trial in reversed(result.each_trial)
    }
    for group in groups:
        group["error"] = errors.get((group["example"], group["type"], group["place"]))
    return sorted(groups, key=lambda group: (group["type"] == "AssertionError", -group["cases"], group["type"]))
