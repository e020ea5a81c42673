"""A spreadsheet's numbers and dates as it shows them, such as 007, 50% and 12:30. openpyxl only names the format."""

import calendar
import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import cache
from typing import Any

_TOKEN = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|AM/PM|General|y+|m+|d+|h+|s+|[#0.,]*[#0],*|.', re.IGNORECASE)
_DIGITS = re.compile(r"([#,]*[0,]*(?<!,))(?:\.(0*)(#*))?")
_BY_LOCALE = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd hh:mm"}  # the file doesn't say how these look
_ROUNDING = Context(prec=400, rounding=ROUND_HALF_UP)


def shown(value: Any, format: str) -> str | None:
    """None for a format that we can't apply, such as a fraction."""
    if isinstance(value, bool):
        return str(value).upper()
    if format in ("General", "@"):
        return f"{value:.15g}".upper() if isinstance(value, float) else str(value)
    sections = _sections(_BY_LOCALE.get(format, format))
    if isinstance(value, date | time | timedelta):
        return _moment(value, sections[0])
    if re.search(r"\[[<>=]", format):  # a condition
        return None
    # The sections are for positive numbers, negative ones and zero.
    if value < 0 and len(sections) > 1:
        return _number(abs(value), sections[1])
    if value == 0 and len(sections) > 2:
        return _number(0, sections[2])
    text = _number(abs(value), sections[0])
    return f"-{text}" if text and value < 0 else text


@cache
def _sections(format: str) -> list[list[str]]:
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(format):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return sections


def _literal(token: str) -> str:
    if token.startswith("["):  # a currency, as in [$€-407], or else a colour
        return token[2:-1].partition("-")[0] if token.startswith("[$") else ""
    if token[0] in "_*":  # padding
        return ""
    return token.strip('"') if token[0] == '"' else token[-1]


def _number(value: float, tokens: list[str]) -> str | None:
    places = [token for token in tokens if token[0] in "#0.," and token not in ".,"]
    match = _DIGITS.fullmatch("".join(places))
    if not match or len(places) > 1 or {"/", "E", "e", "@"} & set(tokens):
        return None
    whole, fixed, optional = match.groups("")
    number = Decimal(f"{value:.15g}") * 100 ** tokens.count("%")
    number = _ROUNDING.quantize(number, Decimal(10) ** -len(fixed + optional))
    before, _, after = format(number, ",f" if "," in whole else "f").partition(".")
    after = after.rstrip("0").ljust(len(fixed), "0")
    digits = before.lstrip("0").zfill(whole.count("0")) + (f".{after}" if after else "")
    parts = []
    for token in tokens:
        if token in places:
            parts.append(digits)
        elif token.lower() == "general":
            parts.append(shown(value, "General") or "")
        else:
            parts.append(_literal(token))
    return "".join(part for part in parts if part != "?").strip()


def _moment(value: date | time | timedelta, tokens: list[str]) -> str | None:
    codes = [token.lower() for token in tokens]
    if any(code.startswith(".0") for code in codes):
        return None
    zero, total = datetime(1899, 12, 31), 0
    if isinstance(value, timedelta):
        at, total = zero + value, round(value.total_seconds())
    else:
        at = datetime.combine(zero, value) if isinstance(value, time) else datetime.fromisoformat(value.isoformat())
    hour = (at.hour % 12 or 12) if "am/pm" in codes else at.hour
    numbers = {"d": at.day, "h": hour, "s": at.second, "[h": total // 3600, "[m": total // 60, "[s": total}
    names = {"yy": f"{at:%y}", "yyyy": str(at.year), "am/pm": "AM" if at.hour < 12 else "PM"}
    names |= {"mmm": calendar.month_abbr[at.month], "mmmm": calendar.month_name[at.month]}
    names |= {"ddd": calendar.day_abbr[at.weekday()], "dddd": calendar.day_name[at.weekday()]}
    units = {n: code.strip("[]")[0] for n, code in enumerate(codes) if re.fullmatch(r"\[?[ymdhs]+\]?", code)}
    parts = []
    for position, code in enumerate(codes):
        if code in names or position not in units:
            parts.append(names.get(code) or _literal(tokens[position]))
            continue
        # m is minutes after hours or before seconds, and else the month.
        before = [unit for n, unit in units.items() if n < position][-1:]
        after = [unit for n, unit in units.items() if n > position][:1]
        numbers["m"] = at.minute if before == ["h"] or after == ["s"] else at.month
        number = numbers.get(code[:2] if code[0] == "[" else code[0], at.year)
        parts.append(str(number).zfill(len(code.strip("[]"))))
    return "".join(parts)
