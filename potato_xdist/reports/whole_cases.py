"""Cases with all that was kept of them, for `show --where`: as text for people, or as data for scripts."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec import to_builtins

from potato_xdist.model.results import FAULTY, LOGGED, Json, Result, parsed
from potato_xdist.model.steps import Message, Setup, Step, ToolCall
from potato_xdist.reports.terminal import Line
from potato_xdist.reports.view import shown_outcome
from potato_xdist.util.text import as_typed, counted, escape_for_terminal, number

StepsOf = Callable[[Result], Sequence[Step]]

_WORTH_REPEATING = 200  # characters of a system prompt or of the tools' definitions


def as_data(case: Result, steps_of: StepsOf) -> Json:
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
        "comments": {each.key: each.comment for each in trial.feedback if each.comment},
        "not_applicable": trial.not_applicable or {},
        "predictions": {key: each._asdict() for key, each in (trial.predictions or {}).items()},
        "steps": to_builtins(steps),
    }


def render(cases: Iterable[Result], steps_of: StepsOf) -> Iterator[Line]:
    """Yield lines that are safe to print, each with a style. Nothing is cut short."""
    printer = _Printer(steps_of)
    for case in cases:
        name = as_typed(case.id, case.respelling)
        yield "", ""
        heading = f"== {name}: test {shown_outcome(case.outcome)}"
        yield escape_for_terminal(heading), "red" if case.outcome in FAULTY else "bold"
        yield from ((escape_for_terminal(line), "") for line in _indented(printer.case(case, name)))


class _Printer:
    def __init__(self, steps_of: StepsOf) -> None:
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
        yield from _field("traceback", trial.traceback) if trial.traceback else _field("at", trial.place)
        yield from _field("parameters", trial.parameters)
        for logged in LOGGED:
            yield from _field(logged.replace("_", " "), trial.logged(logged))
        for each in trial.feedback:
            classes = (trial.predictions or {}).get(each.key)
            predicted = f" (predicted {classes.predicted}, expected {classes.expected})" if classes else ""
            score = f"score {each.key} = {number(each.score)}{predicted}"
            yield from _field(score, each.comment) if each.comment else [score]
        for key, why in (trial.not_applicable or {}).items():
            yield from _field(f"{key} is not applicable", why or "no reason was given")
        for place, step in enumerate(self._steps_of(trial), 1):
            yield _heading(place, step)
            if step.setup:
                yield from _indented(self._setup(step.setup, f"step {place} of {name}"))
            yield from _indented(line for message in step.messages for line in _message(message, message.role))
            yield from _indented(_message(step.answer, "answer") if step.answer else ["its answer couldn't be read"])

    def _setup(self, setup: Setup, step: str) -> Iterator[str]:
        for label, text in (("system", setup.system), ("tools", setup.tools)):
            first = self._printed.setdefault(text, step) if len(text) > _WORTH_REPEATING else step
            yield from _field(label, text or None) if first == step else [f"{label}: (as in {first})"]
        yield from _field("settings", setup.settings or None)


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
    for each in message.attachments:
        yield f"{label}: ({each.kind} of {counted(each.size, 'number' if each.kind == 'embedding' else 'byte')})"


def _call(call: ToolCall) -> str:
    return f"{call.name}({call.arguments})"


def _field(label: str, value: object) -> Iterator[str]:
    """Yield a value beside its label, or else its lines below it. The bar keeps those from passing for ours."""
    if value is None:
        return
    lines = (value if isinstance(value, str) and value else _as_json(value)).replace("\r\n", "\n").split("\n")
    if len(lines) == 1:
        yield f"{label}: {lines[0]}"
    else:
        yield f"{label}:"
        yield from (f"  | {line}".rstrip(" ") for line in lines)


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)
