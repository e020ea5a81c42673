"""Where each figure leads: an address whose fields pick its cases. `script/filters.js` says what each field means."""

from urllib.parse import urlencode

from potato_xdist.model.summary import Cause, Change, Check, Summary, WorstCase
from potato_xdist.reports import tables

Links = list[dict[str, str]]  # for each row of a table's body, by the column's name; "" is the first column

_FIELD_OF_SLICE = {"tag": "tag", "function": "function", "variant": "variant", "class": "expected"}
_FILTER_OF_COUNT = {"regressed": "regressed", "improved": "improved", "new": "new", "unscored": "lost"}


def to(**fields: str | int | None) -> str:
    """An empty field picks every case, so the class that has no name is given one."""
    given = {name: each for name, each in fields.items() if each is not None}
    return "#" + urlencode({name: "(empty)" if each == "" else each for name, each in given.items()})


def scope(subject: str, summary: Summary) -> dict[str, str | None]:
    """The fields that pick the cases of a table's row."""
    known = summary["scopes"].get(subject)
    return {"key": known["key"], "tag": known["tag"], "variant": known["variant"]} if known else {"key": subject}


def to_slice(cause: Cause, case: str | None = None) -> str:
    fields = {"key": cause["key"]}
    if where := cause["where"]:
        fields["variant"] = where["variant"]
        fields[_FIELD_OF_SLICE[where["kind"]]] = where["name"]
    return to(**fields, case=case)


def to_example(case: WorstCase, summary: Summary) -> str:
    """Within its slice, if it has one, so that the next case is of that slice too."""
    for cause in summary["causes"]:
        if case["id"] in cause["cases"] and case["key"] == cause["key"]:
            return to_slice(cause, case["id"])
    return to(key=case["key"], case=case["id"])


def to_check(check: Check) -> str:
    if check["key"] is None:
        return to(variant=check["variant"], show="failed")
    return to(key=check["key"], tag=check["tag"], variant=check["variant"])


def of_scores(summary: Summary) -> Links:
    rows = tables.score_rows(summary)
    return [{"": to_check(row.check) if row.check else to(key=row.key)} for row in rows]


def of_changes(changes: list[Change], summary: Summary) -> Links:
    """The cases that are gone are not on the page."""
    links = []
    for change in changes:
        counts: dict[str, object] = dict(change)
        fields = scope(change["key"], summary)
        row = {name: to(**fields, show=show) for name, show in _FILTER_OF_COUNT.items() if counts[name]}
        links.append({"": to(**fields), **row})
    return links


def of_names(field: str, names: list[str], key: str | None = None) -> Links:
    return [{"": to(key=key, **{field: name})} for name in names]
