"""Parses JSON, and finds the cases in a JSON or YAML document."""

import json
import re
from collections import Counter
from typing import Any

from potato_xdist.datasets.rows import Placed, Row
from potato_xdist.errors import UsageError
from potato_xdist.model.codec import MAX_DEPTH
from potato_xdist.util.text import listing

_USUAL_NAMES = frozenset({"cases", "tests", "examples", "rows", "data"})
_CONVERSATIONS = frozenset({"turns", "messages", "conversation", "history"})


def cases_in(documents: list[Any], key: str | None, notes: list[str]) -> Placed:
    """A file has one document, or in YAML a stream of them, where each is a case or a list of cases."""
    cases = []
    for document in documents:
        if key is not None:
            cases += _cases_under(key, document, notes)
        elif isinstance(document, list):
            cases += document
        elif len(documents) > 1 or not isinstance(document, dict) or _is_one_case(document):
            cases.append(document)
        else:
            cases += _cases_under(_key_of_cases(document), document, notes)
    return (_placed(f"item {number}", case) for number, case in enumerate(cases, 1))


def holds_mappings(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(each, dict) for each in value)


def _usual_keys(document: dict[Any, Any]) -> list[Any]:
    return [key for key in document if str(key).lower() in _USUAL_NAMES]


def _is_one_case(document: dict[Any, Any]) -> bool:
    """Whether nothing in it could be the list of cases. A conversation's turns, beside other keys, are not."""
    lists = {key for key, value in document.items() if holds_mappings(value)}
    return not _usual_keys(document) and lists <= _CONVERSATIONS and len(document) > (1 if lists else 0)


def _key_of_cases(document: dict[Any, Any]) -> Any:
    keys = _usual_keys(document) or [key for key, value in document.items() if isinstance(value, list)]
    if len(keys) != 1:
        raise UsageError(f"can't tell which list holds the cases. {_remedy(document)}")
    return keys[0]


def _cases_under(key: Any, document: Any, notes: list[str]) -> list[Any]:
    if not isinstance(document, dict):
        raise UsageError("key= names a list in a mapping, and this file is no mapping. Remove key=.")
    if key not in document:
        raise UsageError(f"there is no key {key!r}. {_remedy(document)}")
    if not holds_mappings(document[key]):
        raise UsageError(f"the key {key!r} holds no list of cases. {_remedy(document)}")
    if others := [repr(each) for each in document if each != key]:
        notes.append(f"the cases are the list under {key!r}, and these keys were not read: {listing(others)}")
    return list(document[key])


def _remedy(document: dict[Any, Any]) -> str:
    remedy = "Give @cases a file with a list of objects, one for each case."
    if lists := [f"key={key!r}" for key, value in document.items() if holds_mappings(value)]:
        remedy = f"Give @cases the file that has the cases, or if they are here, name their list: {listing(lists, 10)}."
    return f"{remedy} If this whole object is one case, put it in a list, or give @cases its folder."


def has_json_lines(text: str) -> bool:
    """Whether a whole object ends a line and another starts the next, which one JSON document can't have."""
    return text.lstrip().startswith("{") and bool(re.search(r"\}[ \t]*\n\s*\{", text))


def json_lines(text: str) -> Placed:
    for number, line in enumerate(text.split("\n"), 1):
        if line and not line.isspace():
            yield _placed(f"line {number}", parse_json(line, number, "Put one whole JSON object on each line."))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError(f"an object repeats the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r}")
    return found


# Python's json, as orjson would round an integer of over 64 bits and drop a repeated key without a word.
_decode = json.JSONDecoder(object_pairs_hook=_without_repeats).decode


def parse_json(text: str, first_line: int = 1, remedy: str = "Fix it.") -> Any:
    try:
        value = _decode(text)
        if text.count("[") + text.count("{") > MAX_DEPTH and _is_too_deep(value):
            raise RecursionError
    except json.JSONDecodeError as error:
        place = f"line {first_line + error.lineno - 1}, column {error.colno}"
        raise UsageError(f"{place} is not valid JSON ({error.msg}). {remedy}") from None
    except ValueError as error:
        raise UsageError(f"from line {first_line}: {error}. Fix it.") from None
    except RecursionError:
        raise UsageError(f"from line {first_line}: the data is nested over {MAX_DEPTH} deep. Flatten it.") from None
    return value


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        members = (each.values() if type(each) is dict else each for each in level if type(each) in (dict, list))
        level = [member for each in members for member in each if type(member) in (dict, list)]
    return bool(level)


def _placed(place: str, row: Any) -> tuple[str, Row]:
    if not isinstance(row, dict):
        raise UsageError(f'{place} is not a JSON object or a YAML mapping. Write each case like {{"question": "..."}}.')
    return place, Row(row)
