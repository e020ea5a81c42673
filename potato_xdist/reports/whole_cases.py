"""This module shows all that was kept of some cases, for `show --where`: as text, or as data for scripts."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec import to_builtins

from potato_xdist.model.results import FAULTY, LOGGED, Json, Result, parsed
from potato_xdist.model.steps import Message, Setup, Step, ToolCall
from potato_xdist.reports.terminal import Line
from potato_xdist.reports.view import shown_outcome
from potato_xdist.util.text import as_typed, counted, escape_for_terminal, number

_StepsOf = Callable[[Result], Sequence[Step]]

# A system prompt or a list of tools with more characters than this is printed only once.
_LONGEST_REPEATED = 200


def as_data(case: Result, steps_of: _StepsOf) -> Json:
    """Return a case as plain data. Every case has the same fields, and so has every trial."""
    before = case.baseline
    return {
        "id": case.id,
        "outcome": case.outcome,
        "tags": list(case.tags),
        "variant": case.variant,
        "scores": case.scores,
        "baseline": {"scores": before.scores, "outputs": parsed(before.outputs)} if before else None,
        "trials": [_trial_as_data(trial, steps_of(trial)) for trial in case.each_trial],
    }


def _trial_as_data(trial: Result, steps: Sequence[Step]) -> Json:
    return {
        "trial": trial.trial,
        "test": trial.test,
        "outcome": trial.outcome,
        "duration": trial.duration,
        "error": trial.error or trial.reason,
        "compared": to_builtins(trial.compared),
        "place": trial.place,
        "traceback": trial.traceback,
        "parameters": trial.parameters,
        **{name: trial.logged(name) for name in LOGGED},
        "scores": trial.scores,
        "comments": {given.key: given.comment for given in trial.feedback if given.comment},
        "not_applicable": trial.not_applicable or {},
        "predictions": {key: classes._asdict() for key, classes in (trial.predictions or {}).items()},
        "steps": to_builtins(steps),
    }


def render(cases: Iterable[Result], steps_of: _StepsOf) -> Iterator[Line]:
    """Yield lines that are safe to print, each with a style. Nothing is cut short."""
    printer = _CasePrinter(steps_of)
    for case in cases:
        name = as_typed(case.id, case.respelling)
        yield "", ""
        heading = f"== {name}: test {shown_outcome(case.outcome)}"
        yield escape_for_terminal(heading), "red" if case.outcome in FAULTY else "bold"
        yield from ((escape_for_terminal(line), "") for line in _indented(printer.case(case, name)))


class _CasePrinter:
    """A `_CasePrinter` makes the lines of one case after another, and remembers the long texts that it has shown."""

    def __init__(self, steps_of: _StepsOf) -> None:
        self._steps_of = steps_of
        self._printed: dict[str, str] = {}  # for each long text of a setup, the step that showed it

    def case(self, case: Result, name: str) -> Iterator[str]:
        yield from _field("tags", ", ".join(case.tags) or None)
        if before := case.baseline:
            scores = ", ".join(f"{key} {number(score)}" for key, score in before.scores.items())
            yield from _field("baseline's scores", scores or None)
            yield from _field("baseline's outputs", parsed(before.outputs))
        if not case.trials:
            yield from self._trial(case, name)
        for trial in case.trials:
            yield f"trial {trial.trial}: {shown_outcome(trial.outcome)}"
            yield from _indented(self._trial(trial, f"{name}, trial {trial.trial}"))

    def _trial(self, trial: Result, name: str) -> Iterator[str]:
        yield from _field("error" if trial.outcome in FAULTY else "reason", trial.error or trial.reason)
        if compared := trial.compared:
            yield f"compared: {_as_json(compared.left)} {compared.op} {_as_json(compared.right)}"
        if trial.traceback:
            yield from _field("traceback", trial.traceback)
        else:
            yield from _field("at", trial.place)
        yield from _field("parameters", trial.parameters)
        for logged in LOGGED:
            yield from _field(logged.replace("_", " "), trial.logged(logged))
        yield from _scores(trial)
        for place, step in enumerate(self._steps_of(trial), 1):
            yield _heading(place, step)
            yield from _indented(self._step(step, f"step {place} of {name}"))

    def _step(self, step: Step, name: str) -> Iterator[str]:
        if step.setup:
            yield from self._setup(step.setup, name)
        for message in step.messages:
            yield from _message(message, message.role)
        if step.answer:
            yield from _message(step.answer, "answer")
        else:
            yield "its answer couldn't be read"

    def _setup(self, setup: Setup, step_name: str) -> Iterator[str]:
        for label, text in (("system", setup.system), ("tools", setup.tools)):
            shown_in = self._printed.setdefault(text, step_name) if len(text) > _LONGEST_REPEATED else step_name
            if shown_in == step_name:
                yield from _field(label, text or None)
            else:
                yield f"{label}: (as in {shown_in})"
        yield from _field("settings", setup.settings or None)


def _scores(trial: Result) -> Iterator[str]:
    for given in trial.feedback:
        classes = (trial.predictions or {}).get(given.key)
        predicted = f" (predicted {classes.predicted}, expected {classes.expected})" if classes else ""
        score = f"score {given.key} = {number(given.score)}{predicted}"
        if given.comment:
            yield from _field(score, given.comment)
        else:
            yield score
    for key, why in (trial.not_applicable or {}).items():
        yield from _field(f"{key} is not applicable", why or "no reason was given")


def _heading(place: int, step: Step) -> str:
    facts = [
        "the judge's" if step.is_judge else None,
        "starts a conversation" if step.continues is None else f"continues step {step.continues + 1}",
        step.model,
        None if step.seconds is None else f"{number(step.seconds)} s",
        "cost unknown" if step.cost is None else f"${number(step.cost)}",
        "reused" if step.is_reused else None,
    ]
    return f"step {place} ({', '.join(filter(None, facts))})"


def _message(message: Message, label: str) -> Iterator[str]:
    if message.role == "tool":
        label = f"result of {_call(message.result_of)}" if message.result_of else "a tool's result"
    if message.text or not (message.tool_calls or message.attachments):
        yield from _field(label, message.text)
    yield from (f"{label}: calls {_call(call)}" for call in message.tool_calls)
    for attachment in message.attachments:
        unit = "number" if attachment.kind == "embedding" else "byte"
        yield f"{label}: ({attachment.kind} of {counted(attachment.size, unit)})"


def _call(call: ToolCall) -> str:
    return f"{call.name}({call.arguments})"


def _field(label: str, value: object) -> Iterator[str]:
    """Yield a value beside its label, or else its lines below it. The bar keeps those from passing for ours."""
    if value is None:
        return
    text = value if isinstance(value, str) and value else _as_json(value)
    lines = text.replace("\r\n", "\n").split("\n")
    if len(lines) == 1:
        yield f"{label}: {lines[0]}"
    else:
        yield f"{label}:"
        yield from (f"  | {line}".rstrip(" ") for line in lines)


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)
