"""Short digests of what a case sent to its models, which tell a later run what it sent differently.

The worker makes them, so a merge reads no step. They are stored as one string of words, as docs/formats.md describes.
"""

import json
import re
from base64 import urlsafe_b64encode
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import NamedTuple

import msgspec

from potato_xdist.model.steps import Message, Setup, Step, ToolCall
from potato_xdist.secrets.in_values import redact_name

UNKNOWN = "...."  # in place of a digest of what is absent, or holds a model's own text
VARIES = "~~~~"  # in place of a digest on which a case's trials disagree
MOST_IN_A_BASELINE = 185  # characters for one case

_SIZE = len(UNKNOWN)
_MOST_OUTPUTS = 8  # trials whose outputs a baseline file has a digest of
_DISTINCTIVE_LENGTH = 20  # a shorter answer, such as "yes", may be in a later prompt by chance
_DATE_OR_UUID = re.compile(
    r"-(?<=\d{4}-)\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z|[+-]\d\d:?\d\d)?)?"
    r"|-(?<=[0-9a-fA-F]{8}-)(?:[0-9a-fA-F]{4}-){3}[0-9a-fA-F]{12}"
)
_split = re.compile("." * _SIZE).findall  # into digests
_TOOL_NAME = re.compile(r"[\w.-]{1,64}", re.ASCII)


class FirstCallDigests(NamedTuple):
    """The digests of an agent's call that starts a conversation, or hands one over to another system prompt."""

    system: str
    tools: str
    model: str
    settings: str
    first_message: str
    answered_by: str
    fingerprint: str


class JudgeSetup(NamedTuple):
    model: str
    system: str


@dataclass
class CaseDigests:
    """Those of one trial, or what a case's trials agree on."""

    # By a digest of all that the models had answered before. A router that answers otherwise may lead to another
    # prompt, so only two openings with the same key had to be alike.
    openings: dict[str, FirstCallDigests] = field(default_factory=dict)
    # By a digest of the call and of which tools ran before it, as an order looks different once it is cancelled.
    tool_results: dict[str, str] = field(default_factory=dict)
    tool_names: dict[str, str] = field(default_factory=dict)  # by the same; a baseline file has none
    judges: list[JudgeSetup] = field(default_factory=list)

    @classmethod
    def of(cls, trials: Sequence[str]) -> "CaseDigests":
        """Read the stored digests of a case's trials."""
        case = cls()
        for word in " ".join(trials).split():
            kind, key, rest = word[0], word[1 : 1 + _SIZE], word[1 + _SIZE :]
            if kind == "c" and len(rest) == _SIZE * len(FirstCallDigests._fields):
                opening = FirstCallDigests(*_split(rest))
                if (known := case.openings.setdefault(key, opening)) != opening:
                    # A provider may answer from several configurations, so the first stands for them.
                    case.openings[key] = FirstCallDigests._make([*map(_agreed, known[:-2], opening[:-2]), *known[-2:]])
            elif kind == "t":
                case.tool_results[key] = _agreed(case.tool_results.get(key, rest[:_SIZE]), rest[:_SIZE])
                case.tool_names[key] = rest[_SIZE:]
            elif kind == "j" and JudgeSetup(key, rest) not in case.judges:
                case.judges.append(JudgeSetup(key, rest))
        return case


def outputs_digest(stored: str) -> str:
    """Return the digest of one trial's outputs, which is the last of its words."""
    last = stored.rpartition(" ")[2]
    return last[1:] if last.startswith("o") else UNKNOWN


def for_baseline(trials: Sequence[str], with_outputs: bool) -> str:
    """Return what a baseline file keeps of the stored digests of a case's trials, which is as much as fits."""
    case = CaseDigests.of(trials)
    outputs = [outputs_digest(trial) for trial in trials[:_MOST_OUTPUTS]]
    last = ["o" + "".join(outputs)] if with_outputs and set(outputs) != {UNKNOWN} else []
    openings = [f"c{key}{''.join(opening)}" for key, opening in case.openings.items()]
    results = [f"t{key}{result}" for key, result in case.tool_results.items()]
    times = Counter(word[: 1 + _SIZE] for trial in trials for word in trial.split())
    for words in (openings, results):  # what most trials had is likeliest to come again
        words.sort(key=lambda word: -times[word[: 1 + _SIZE]])
    judges = [f"j{''.join(judge)}" for judge in case.judges]
    kept, room = [], MOST_IN_A_BASELINE - len("".join(last))
    for word in (*openings[:2], *judges[:2], *results[:2], *openings[2:3], *results[2:], *openings[3:], *judges[2:]):
        if len(word) < room:
            kept.append(word)
            room -= len(word) + 1
    return " ".join([*sorted(kept, key=lambda word: word[0]), *last])


def from_baseline(kept: str, trials: int) -> list[str]:
    """Return stored digests for each trial. The first has what they agreed on, and each has its own outputs'."""
    if (outputs := outputs_digest(kept)) == UNKNOWN:
        return [kept] + [""] * (trials - 1)
    first, *others = ["o" + each for each in _split(outputs)] or [""]
    return [kept.removesuffix("o" + outputs) + first, *others, *[""] * trials][:trials]


class DigestedStep(NamedTuple):
    """What is remembered of a step until its case ends."""

    answer: str
    opening: FirstCallDigests | None = None
    tool_results: Sequence[tuple[ToolCall, str]] = ()
    judge: JudgeSetup | None = None


class Digester:
    """Digests the steps of one attempt, in the order that `Step.continues` counts."""

    def __init__(self) -> None:
        self._count = 0
        self._last_place: int | None = None  # of the agent's latest step
        self._last_calls: Sequence[ToolCall] = ()  # that its answer asked for
        self._answers: deque[str] = deque(maxlen=8)

    def add(self, step: Step) -> DigestedStep:
        setup, answer = step.setup or Setup(), step.answer or Message("assistant")
        # The words beside a tool call lead to nothing, and are seldom the same twice.
        digested = DigestedStep(_digest(answer.tool_calls or answer.text))
        if step.is_judge:
            if step.continues is None:
                judge = JudgeSetup(_digest(step.answered_by or step.model), self._own_text([setup.system]))
                digested = digested._replace(judge=judge)
        else:
            digested = digested._replace(opening=self._opening(step, setup), tool_results=self._tool_results(step))
            self._last_place, self._last_calls = self._count, answer.tool_calls
        if len(text := answer.text.strip()) >= _DISTINCTIVE_LENGTH:
            self._answers.append(text)
        self._count += 1
        return digested

    def _opening(self, step: Step, setup: Setup) -> FirstCallDigests | None:
        # A follow-up that names the previous answer by its id may have no system prompt, and that is no new one.
        if step.continues is not None and not setup.system:
            return None
        is_first = step.continues is None and step.messages
        return FirstCallDigests(
            self._own_text([setup.system]),
            _digest(setup.tools),
            _digest(step.model),
            _digest(setup.settings),
            self._own_text([each.text for each in step.messages], step.messages) if is_first else UNKNOWN,
            _digest(step.answered_by) if step.answered_by else UNKNOWN,
            _digest(step.fingerprint) if step.fingerprint else UNKNOWN,
        )

    def _tool_results(self, step: Step) -> list[tuple[ToolCall, str]]:
        """Return the results of the calls that were just asked for. Any other is an old one that was rewritten.

        If the agent called a model in between, the tool may be an agent itself, and its result is then no evidence.
        """
        if step.continues is None or step.continues != self._last_place:
            return []
        results = (each for each in step.messages if each.result_of in self._last_calls)
        return [(each.result_of, _digest([each.text, each.attachments])) for each in results if each.result_of]

    def _own_text(self, texts: Sequence[str], whole: object = None) -> str:
        """Return the digest of the texts, or of the `whole` that they are from, unless they quote a model."""
        return UNKNOWN if any(answer in text for answer in self._answers for text in texts) else _digest(whole or texts)


def stored(steps: Sequence[DigestedStep], outputs: str | None) -> str:
    """Return the digests of one trial as its result holds them. `outputs` is the digest of what it logged as such."""
    words: dict[str, str] = {}
    answered = UNKNOWN
    tools_run: set[str] = set()
    for step in steps:
        if step.opening:
            words.setdefault(f"c{answered}", "".join(step.opening))
        if step.judge:
            words[f"j{''.join(step.judge)}"] = ""
        for call, result in step.tool_results:
            name = call.name if _TOOL_NAME.fullmatch(call.name) and redact_name(call.name) == call.name else ""
            words.setdefault(f"t{_digest([call, sorted(tools_run)])}", result + name)
            tools_run.add(call.name)
        answered = digest_of_bytes((answered + step.answer).encode())
    if outputs:
        words["o"] = outputs
    return " ".join(start + rest for start, rest in words.items())


def digest_of_bytes(data: bytes) -> str:
    """Three bytes are enough, as two different texts that share a digest only hide that one difference."""
    return urlsafe_b64encode(blake2b(data, digest_size=3).digest()).decode()


def _digest(value: object) -> str:
    text = json.dumps(msgspec.to_builtins(value))  # unlike the quicker encoders, it takes a lone surrogate
    # The pattern starts at the first dash, which is many times quicker to search for than a digit.
    pieces, start = [], 0
    for match in _DATE_OR_UUID.finditer(text):
        is_date = match[0][3] == "-"
        pieces.append(text[start : match.start() - (4 if is_date else 8)])
        start = match.end()
    return digest_of_bytes("\0".join([*pieces, text[start:]]).encode())


def _agreed(one: str, other: str) -> str:
    return one if one == other else VARIES
