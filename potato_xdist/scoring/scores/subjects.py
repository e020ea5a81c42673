"""What a check's subject names: a key, perhaps a slice of its cases, and perhaps a metric of its predictions."""

import re
from collections.abc import Collection
from typing import NamedTuple

from potato_xdist.config.thresholds import METRICS
from potato_xdist.model.table import ALL_CASES, Slice, Table
from potato_xdist.scoring.maths.confusion import Metric

_METRIC = re.compile(rf"(?s)({'|'.join(METRICS)})\s*\((.+)\)(?:\[(.+)\])?")
_TAG_BEFORE_CLASS = re.compile(r"(?s)(.+?)\[(.+?)\](:.*)")


class Named(NamedTuple):
    key: str
    slice: Slice = ALL_CASES
    metric: Metric | None = None

    def in_variant(self, variant: str) -> "Named":
        return self._replace(slice=Slice(self.slice.tag, variant))

    def __str__(self) -> str:
        name = self.key
        if self.metric:
            name = f"{self.metric.kind}({name}{'' if self.metric.only is None else ':' + self.metric.only})"
        return name if self.slice == ALL_CASES else f"{name}[{self.slice}]"


def resolve(subject: str, table: Table) -> Named:
    """A logged key wins over any other reading, as it may itself hold brackets and colons."""
    keys = table.scores
    key, bracket = _split_bracket(subject, keys)
    if key in keys or not (match := _METRIC.fullmatch(subject)):
        return Named(key, _slice(bracket, table))
    kind, inner, outer_bracket = match[1], match[2].strip(), match[3]
    if inner not in keys and (turned := _TAG_BEFORE_CLASS.fullmatch(inner)) and turned[1] in keys:
        inner = f"{turned[1]}{turned[3]}[{turned[2]}]"
    key, bracket = _split_bracket(inner, keys)
    only = None
    if key not in keys and ":" in key:
        cut = _last_cut(key, ":", keys)
        key, only = key[:cut], key[cut + 1 :]
    return Named(key, _slice(", ".join(filter(None, (bracket, outer_bracket))) or None, table), Metric(kind, only))


def _slice(text: str | None, table: Table) -> Slice:
    """From a tag, a variant, or both with a comma between."""
    if text is None or text == table.no_variant or text in table.variant_names:
        return Slice(None, text)
    for name in filter(None, (*table.variant_names, table.no_variant)):
        before = text.removesuffix(name).rstrip()
        if text.endswith(name) and before.endswith(","):
            return Slice(before[:-1].rstrip(), name)
        if text.startswith(f"{name},"):
            return Slice(text[len(name) + 1 :].lstrip(), name)
    return Slice(text)


def _split_bracket(subject: str, keys: Collection[str]) -> tuple[str, str | None]:
    """KEY[TEXT] as its two parts."""
    if subject in keys or not subject.endswith("]") or not (cut := _last_cut(subject, "[", keys)):
        return subject, None
    return subject[:cut], subject[cut + 1 : -1]


def _last_cut(text: str, mark: str, keys: Collection[str]) -> int:
    """The last such mark that follows a key, or else the first."""
    cuts = [index for index, char in enumerate(text) if char == mark and index]
    return next((index for index in reversed(cuts) if text[:index] in keys), cuts[0] if cuts else 0)
