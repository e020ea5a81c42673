"""This module makes the page's links.

Each figure on the page leads to its cases. Its address, such as `#key=correct&tag=refund`, has the fields that pick
them from the list. `script/filters.js` says what each field means.
"""

from urllib.parse import urlencode

from potato_xdist.model.summary import CauseSummary, Change, CheckSummary, Summary, WorstCase
from potato_xdist.reports import tables

# These are the addresses in each row of a table's body, by the name of their column. The first column is "".
Links = list[dict[str, str]]

_FIELD_OF_SLICE = {"tag": "tag", "function": "function", "variant": "variant", "class": "expected"}


def to(**fields: str | int | None) -> str:
    """Return the address with these fields. An empty one would pick every case, so "" is written "(empty)"."""
    given = {name: value for name, value in fields.items() if value is not None}
    return "#" + urlencode({name: "(empty)" if value == "" else value for name, value in given.items()})


def scope(name: str, summary: Summary) -> dict[str, str | None]:
    """Return the fields that pick the cases of a table's row, whose name may be f1(label)[model=large]."""
    known = summary["scopes"].get(name)
    return {"key": known["key"], "tag": known["tag"], "variant": known["variant"]} if known else {"key": name}


def to_slice(cause: CauseSummary, case: str | None = None) -> str:
    """Return the address of the slice that holds a cause's loss, or else of its key. `case` opens that case too."""
    fields = {"key": cause["key"]}
    if where := cause["where"]:
        fields["variant"] = where["variant"]
        fields[_FIELD_OF_SLICE[where["kind"]]] = where["name"]
    return to(**fields, case=case)


def to_example(case: WorstCase, summary: Summary) -> str:
    """Return the address of a case within its slice, if it has one, so that the next case is of that slice too."""
    for cause in summary["causes"]:
        if case["id"] in cause["cases"] and case["key"] == cause["key"]:
            return to_slice(cause, case["id"])
    return to(key=case["key"], case=case["id"])


def to_check(check: CheckSummary) -> str:
    """Return the address of the cases that a check is on. For a pass rate, those are the ones that failed."""
    if check["key"] is None:
        return to(variant=check["variant"], show="failed")
    return to(key=check["key"], tag=check["tag"], variant=check["variant"])


def of_scores(summary: Summary) -> Links:
    """Return the links of `tables.scores`."""
    _, *rows = tables.score_rows(summary)
    return [{"": to_check(row.checks[0]) if row.checks else to(key=row.key)} for row in rows]


def of_changes(changes: list[Change], summary: Summary) -> Links:
    """Return the links of `tables.changes`. The cases that are gone have none, as they are not on the page."""
    links = []
    for change in changes:
        fields = scope(change["key"], summary)
        row = {"": to(**fields)}
        for column, count, show in (
            ("regressed", change["regressed"], "regressed"),
            ("improved", change["improved"], "improved"),
            ("new", change["new"], "new"),
            ("unscored", change["unscored"], "lost"),
        ):
            if count:
                row[column] = to(**fields, show=show)
        links.append(row)
    return links


def of_names(field: str, names: list[str], key: str | None = None) -> Links:
    """Return the links of a table whose rows are these values of a field, such as a run's models."""
    return [{"": to(key=key, **{field: name})} for name in names]
