"""What a check's subject names: a key, perhaps a slice of its cases, and perhaps a metric of its predictions."""

import re
from collections.abc import Collection
from typing import NamedTuple

from potato_xdist.config.thresholds import METRICS
from potato_xdist.scoring.maths.confusion import Metric

_METRIC = re.compile(rf"(?s)({'|'.join(METRICS)})\s*\((.+)\)(?:\[(.+)\])?")
_TAG_BEFORE_CLASS = re.compile(r"(?s)(.+?)\[(.+?)\](:.*)")


class Named(NamedTuple):
    key: str
    tag: str | None = None  # or a variant, or both with a comma between
    metric: Metric | None = None

    def in_variant(self, variant: str) -> "Named":
        return self._replace(tag=variant if self.tag is None else f"{self.tag}, {variant}")

    def __str__(self) -> str:
        name = self.key
        if self.metric:
            name = f"{self.metric.kind}({name}{'' if self.metric.only is None else ':' + self.metric.only})"
        return name if self.tag is None else f"{name}[{self.tag}]"


def resolve(subject: str, keys: Collection[str]) -> Named:
    """A logged key wins over any other reading, as it may itself hold brackets and colons."""
    whole = _split_tag(subject, keys)
    if whole.key in keys or not (match := _METRIC.fullmatch(subject)):
        return whole
    kind, inner, outer_tag = match[1], match[2].strip(), match[3]
    if inner not in keys and (turned := _TAG_BEFORE_CLASS.fullmatch(inner)) and turned[1] in keys:
        inner = f"{turned[1]}{turned[3]}[{turned[2]}]"
    key, tag, _ = _split_tag(inner, keys)
    only = None
    if key not in keys and ":" in key:
        cut = _last_cut(key, ":", keys)
        key, only = key[:cut], key[cut + 1 :]
    return Named(key, ", ".join(filter(None, (tag, outer_tag))) or None, Metric(kind, only))


def _split_tag(subject: str, keys: Collection[str]) -> Named:
    if subject in keys or not subject.endswith("]") or not (cut := _last_cut(subject, "[", keys)):
        return Named(subject)
    return Named(subject[:cut], subject[cut + 1 : -1])


def _last_cut(text: str, mark: str, keys: Collection[str]) -> int:
    """The last such mark that follows a key, or else the first."""
    cuts = [index for index, char in enumerate(text) if char == mark and index]
    return next((index for index in reversed(cuts) if text[:index] in keys), cuts[0] if cuts else 0)
