"""Tells a table's header from a first row of data, by comparing each of its cells with the column below."""

import re
from collections.abc import Sequence

from potato_xdist.datasets.reading import Reading

_SURE = 3  # the vote of a cell that is all but certain to be a name
_USUAL_NAME = re.compile(
    r"(?:[^\W_]+[ _.-]){0,2}"
    r"(?:id|idx|index|q|question|query|prompt|input|output|text|sentence|answer|expected|reference|label"
    r"|target|response|category|topic|tag|name|title|score|context|source|model|timestamp|instruction)s?[ _]?\d?",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"[-+$€£]?[\d.,]*\d(?:[eE][-+]?\d+)?%?")
# A leading number, two kinds of address, a digest, a date, a placeholder
_MARKS_OF_DATA = [*map(re.compile, (r"^\d+ ", r"\w@\w", "://", r"(?=[a-f]*\d)[\da-f]{8}", r"\d[-/.]\d{4}", r"\{\w"))]
_YEAR = re.compile(r"(?:19|20)\d\d")
_DIGITS = re.compile(r"\d+")
_SENTENCE_ENDS = tuple(".?!\u3002\uff1f\uff01\u061f\u0964")
_QUESTION_MARKS = tuple("?\uff1f\u061f")
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u4e00-\u9fff]")  # Thai, Lao, Japanese and Chinese


def header_evidence(first: Sequence[str], below: Sequence[Sequence[str]]) -> int | None:
    """Above 0 if `first` is more like a header than like data. None if nothing speaks for either."""
    below = [row for row in below if row != first]
    votes, has_numbers = [], False
    for position, cell in enumerate(map(str.strip, first)):
        column = [text for row in below if position < len(row) and (text := row[position].strip())]
        if not column:
            continue
        if not cell:
            votes.append(_SURE if position == 0 and _is_an_index(column, len(below)) else 0)  # pandas' row numbers
        elif _NUMBER.fullmatch(cell):  # these count once, as many columns may be named 1, 2, 3
            is_a_years_name = _YEAR.fullmatch(cell) and not any(map(_YEAR.fullmatch, column))
            has_numbers |= not is_a_years_name and any(map(_NUMBER.fullmatch, column))
        else:
            votes.append(_vote(cell, column))
    if votes.count(_SURE) > 1:
        return _SURE
    return sum(votes) - has_numbers if has_numbers or any(votes) else None


def has_a_known_name(row: Sequence[str], reading: Reading) -> bool:
    return bool(reading.count_names(row)) or any(_USUAL_NAME.fullmatch(cell.strip()) for cell in row)


def _vote(cell: str, column: list[str]) -> int:
    if cell in column:
        return -2
    if _DIGITS.search(cell):  # q1 above q2, or a date above dates
        shape = _DIGITS.sub("0", cell)
        if sum(_DIGITS.sub("0", each) == shape for each in column) * 2 > len(column):
            return -2
    if _USUAL_NAME.fullmatch(cell):
        return _SURE
    if all(map(_NUMBER.fullmatch, column)):
        return 1
    for mark in _MARKS_OF_DATA:
        if mark.search(cell) and sum(bool(mark.search(each)) for each in column) * 2 > len(column):
            return -2
    if all(len(each) == 1 for each in column):
        return -1 if len(cell) == 1 and cell.isupper() == column[0].isupper() else int(len(column) > 2)
    if cell in ("A", "B", "C", "D"):  # above the choices of a question
        return 1
    sentences = sum(map(_is_a_sentence, column))
    if not _is_a_sentence(cell):
        return int(sentences == len(column) and len(cell.split()) < 4 and len(cell) * 2 < min(map(len, column)))
    if not sentences:  # a question above its answers. A mere phrase may be the longest of the data.
        return int(cell.endswith(_QUESTION_MARKS))
    # A survey's question above its answers, or a long name above whole sentences.
    if cell.endswith(_QUESTION_MARKS):
        return -2 if any(each.endswith(_QUESTION_MARKS) for each in column) else 0 if len(cell) < 100 else -1
    return -2 if cell.endswith(_SENTENCE_ENDS) or len(cell) > 60 else 0


def _is_an_index(column: list[str], rows: int) -> bool:
    return len(column) == rows and (all(map(str.isdigit, column)) or not any(map(_NUMBER.fullmatch, column)))


def _is_a_sentence(text: str) -> bool:
    words = len(text.split()) + len(_UNSPACED.findall(text)) // 3
    return words >= 5 or (words >= 2 and text.endswith(_SENTENCE_ENDS))
