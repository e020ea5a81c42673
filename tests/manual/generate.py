"""Writes the parts of the manual that come from the code: `.venv/bin/python tests/manual/generate.py`.

Each such part stands between `<!-- generated: NAME -->` and `<!-- end -->`. A test fails if one is out of date.
"""

import contextlib
import inspect
import io
import os
import re
from pathlib import Path
from unittest import mock

import potato_xdist
from potato_xdist import cli
from potato_xdist.config.options import COMMAND_LINE_ONLY, OPTIONS

REFERENCE = Path(__file__).resolve().parents[2] / "docs/reference"
PAGES = [REFERENCE / "options.md", REFERENCE / "python-api.md"]
GENERATED = re.compile(r"(?s)(<!-- generated: ([^\n]*) -->\n).*?(<!-- end -->)")
LONGEST_LINE = 100


def row_of(option):
    flag = f"`--potato-{option.name}={option.metavar}`" if option.metavar else f"`--potato-{option.name}`"
    elsewhere = [f"`{option.variable}`", f"`potato_{option.field}`"]
    cells = [
        flag,
        option._replace(default="").help,
        option.default or ("none" if option.metavar else "off"),
        *(["none", "none"] if option.name in COMMAND_LINE_ONLY else elsewhere),
    ]
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"


def table_of_options():
    return "| option | what it does | default | variable | ini key |\n|---|---|---|---|---|\n" + "".join(
        map(row_of, OPTIONS)
    )


def help_of(*command):
    printed = io.StringIO()
    width = mock.patch.dict(os.environ, COLUMNS="1000")  # This keeps each option's help on one line.
    with width, contextlib.redirect_stdout(printed), contextlib.suppress(SystemExit):
        cli.main([*command, "--help"])
    return printed.getvalue()


def table_of_commands():
    """List each command's options as its help has them. `list --experiment` has a meaning of its own, for example."""
    shared = {option.help for option in OPTIONS}
    rows = ["| command | options that it shares with pytest | its own options |\n|---|---|---|\n"]
    for command in re.findall(r"(?m)^    ([a-z]+) ", help_of()):
        entries = re.findall(r"(?m)^  (--[a-z-]+)( \S+)?\s+(.*)", help_of(command))
        same = [f"`{name}`" for name, _, about in entries if about in shared]
        own = [f"`{name}{value}`: {about}" for name, value, about in entries if about not in shared]
        rows.append(f"| `{command}` | {', '.join(same)} | {'<br>'.join(own)} |\n")
    return "".join(rows)


def signature_of(name, function):
    """Write the signature without `self` and without the types' modules, on several lines if it is long."""
    signature = inspect.signature(function)
    signature = signature.replace(parameters=[each for each in signature.parameters.values() if each.name != "self"])
    text = re.sub(r"\b(?:collections\.abc|contextlib|typing|potato_xdist[\w.]*)\.", "", str(signature))
    text = re.sub(r"\b_pytest[\w.]*\.", "pytest.", text).replace("'EvalCase'", "EvalCase")
    start = f"await {name}" if inspect.iscoroutinefunction(function) else name
    if len(start + text) <= LONGEST_LINE:
        return start + text
    parameters, _, result = text[1:].rpartition(") -> ")
    lines = re.split(r", (?=\*, |\w+: )", parameters)
    return f"{start}(\n" + "".join(f"    {line},\n" for line in lines) + f") -> {result}"


def entry_of(name, member):
    if isinstance(member, property):
        line = f"{name}: {member.fget.__annotations__['return'].__name__}"
    else:
        line = signature_of(name, member)
    return f"```python\n{line}\n```\n\n{inspect.getdoc(member)}\n\n"


def entries_of(public_name, prefix=None):
    """Describe a name of the package. `prefix` is what a user writes before the name of a class's method."""
    thing = getattr(potato_xdist, public_name)
    if inspect.isfunction(thing):
        return entry_of(public_name, thing)
    if inspect.isclass(thing):
        kind, start = thing, f"{inspect.getdoc(thing)}\n\n"
    else:
        kind, start = type(thing), entry_of(public_name, type(thing).__call__)
    members = {name: member for name, member in vars(kind).items() if not name.startswith("_")}
    return start + "".join(entry_of(f"{prefix or public_name}.{name}", member) for name, member in members.items())


def text_of(part):
    if part == "options":
        return table_of_options()
    if part == "commands":
        return table_of_commands()
    return entries_of(*part.split(" as "))


def current_text(page):
    return GENERATED.sub(
        lambda found: f"{found[1]}\n{text_of(found[2]).strip()}\n\n{found[3]}", page.read_text("utf-8")
    )


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(current_text(page), "utf-8")
