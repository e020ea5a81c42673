"""The language of --potato-where: conditions joined by `or`, and perhaps `in` and the run to look at."""

import operator
import re
from typing import NamedTuple

from potato_xdist.config.numbers import NUMBER
from potato_xdist.errors import UsageError

FAILED = "failed"
UNSCORED = "none"

_SIGNS = {"<=": operator.le, ">=": operator.ge, "!=": operator.ne, "<": operator.lt, ">": operator.gt, "=": operator.eq}
_CONDITION = re.compile(
    rf"(?:{FAILED}|(?P<subject>.+?)\s*(?:(?P<sign>[<>!]=|[<>]|==?)\s*(?P<limit>{NUMBER})|==?\s*{UNSCORED}))"
    r"(?:\s+or\s+(?=.)|\s+in\s+(?P<source>.+)|\Z)",
    re.DOTALL,
)


class Condition(NamedTuple):
    subject: str | None  # None for the cases that failed
    sign: str | None  # None for just those without a score
    limit: float

    def admits(self, score: float) -> bool:
        return bool(self.sign and _SIGNS[self.sign](score, self.limit))


class Where(NamedTuple):
    conditions: list[Condition]
    source: str | None


def parse_where(text: str) -> Where:
    conditions, start, source = [], 0, None
    while start < len(text):
        if not (match := _CONDITION.match(text, start)):
            raise UsageError(f"write KEY<N (or <=, >, >=, =, !=), KEY={UNSCORED} or {FAILED}, and quote it in a shell")
        if re.search(rf"[<>=]\s*{NUMBER}\s+and\s", match["subject"] or ""):
            raise UsageError("conditions can only be joined by `or`. Narrow the run further with -k")
        sign = match["sign"] and match["sign"].replace("==", "=")
        conditions.append(Condition(match["subject"], sign, float((match["limit"] or "0").replace("_", ""))))
        start, source = match.end(), match["source"]
    return Where(conditions, source)
