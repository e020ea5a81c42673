"""This module makes short digests of what a case sent to its models, so that a later run can tell what differs.

The worker makes them, so a merge reads no step. Baseline files hold them, so the way they are made must never change.

A digest has four characters. A trial's digests are stored as one string of words, and each word is a letter and some
digests. In this example, capitals stand for digests:

    cKKKKAAAABBBBCCCCDDDDEEEEFFFFGGGG tKKKKRRRRsearch jMMMMSSSS oOOOO

- `c` is an opening: a call of the agent's that starts a conversation or has a new system prompt. It has a key, and then
  the seven `FirstCallDigests`.
- `t` is a tool's result. It has a key, the digest of the result, and the tool's name.
- `j` is a `JudgeSetup`.
- `o` has the digest of the logged outputs. It comes last.

A key says under which conditions two runs had to send the same. `CaseDigests` explains both kinds.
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
_MOST_IN_A_BASELINE = 185  # characters for one case

_DIGEST_LENGTH = len(UNKNOWN)
_KEY_END = 1 + _DIGEST_LENGTH  # A word starts with its letter and its key.
_MOST_OUTPUTS = 8  # A baseline file has the digests of the outputs of so many trials.
_DISTINCTIVE_LENGTH = 20  # A shorter answer, such as "yes", may be in a later prompt by chance.
# This matches from the first dash on, which is many times quicker to search for than a digit.
_DATE_OR_UUID = re.compile(
    r"-(?<=\d{4}-)\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z|[+-]\d\d:?\d\d)?)?"
    r"|-(?<=[0-9a-fA-F]{8}-)(?:[0-9a-fA-F]{4}-){3}[0-9a-fA-F]{12}"
)
_split_into_digests = re.compile("." * _DIGEST_LENGTH).findall  # "AAAABBBB" gives ["AAAA", "BBBB"].
_TOOL_NAME = re.compile(r"[\w.-]{1,64}", re.ASCII)


class FirstCallDigests(NamedTuple):
    """A `FirstCallDigests` describes an agent's call that starts a conversation, or gives it a new system prompt."""

    system: str
    tools: str
    model: str
    settings: str
    first_message: str
    answered_by: str  # the model that the provider reports
    fingerprint: str  # of the provider's configuration


class JudgeSetup(NamedTuple):
    """A `JudgeSetup` has the digests of a judge's model and of its system prompt."""

    model: str
    system: str


@dataclass
class CaseDigests:
    """A `CaseDigests` has the digests of one trial, or what a case's trials agree on."""

    # The key is a digest of all that the models had answered before. A router that answers otherwise may lead to
    # another prompt, so only two openings with the same key had to be alike.
    openings: dict[str, FirstCallDigests] = field(default_factory=dict)
    # The key is a digest of the call and of which tools ran before it. For example, `get_order(7)` may rightly give
    # another result once `cancel_order` has run.
    tool_results: dict[str, str] = field(default_factory=dict)
    tool_names: dict[str, str] = field(default_factory=dict)  # These have the same keys. A baseline file has no names.
    judges: list[JudgeSetup] = field(default_factory=list)

    @classmethod
    def of(cls, trials: Sequence[str]) -> "CaseDigests":
        """Read the stored digests of a case's trials. Where they disagree under one key, the digest is `VARIES`."""
        # The trials "tKKKKAAAA tLLLLCCCC" and "tKKKKBBBB" give the tool results {"KKKK": VARIES, "LLLL": "CCCC"}.
        case = cls()
        for word in " ".join(trials).split():
            letter, key, rest = word[0], word[1:_KEY_END], word[_KEY_END:]
            if letter == "c" and len(rest) == _DIGEST_LENGTH * len(FirstCallDigests._fields):
                opening = FirstCallDigests(*_split_into_digests(rest))
                known = case.openings.setdefault(key, opening)
                if known != opening:
                    case.openings[key] = _agreed_opening(known, opening)
            elif letter == "t":
                result = rest[:_DIGEST_LENGTH]
                case.tool_results[key] = _agreed_digest(case.tool_results.get(key, result), result)
                case.tool_names[key] = rest[_DIGEST_LENGTH:]
            elif letter == "j":
                judge = JudgeSetup(model=key, system=rest)
                if judge not in case.judges:
                    case.judges.append(judge)
        return case


def _agreed_digest(one: str, other: str) -> str:
    return one if one == other else VARIES


def _agreed_opening(first: FirstCallDigests, other: FirstCallDigests) -> FirstCallDigests:
    """Return what two trials' openings agree on."""
    return FirstCallDigests(
        system=_agreed_digest(first.system, other.system),
        tools=_agreed_digest(first.tools, other.tools),
        model=_agreed_digest(first.model, other.model),
        settings=_agreed_digest(first.settings, other.settings),
        first_message=_agreed_digest(first.first_message, other.first_message),
        # A provider may answer from several configurations, so the first stands for them all.
        answered_by=first.answered_by,
        fingerprint=first.fingerprint,
    )


class DigestedStep(NamedTuple):
    """A `DigestedStep` is what is remembered of a step until its case ends."""

    answer: str  # the digest of its tool calls, or else of its text
    opening: FirstCallDigests | None = None
    tool_results: Sequence[tuple[ToolCall, str]] = ()  # each call, with the digest of its result
    judge: JudgeSetup | None = None


class Digester:
    """A `Digester` digests the steps of one attempt. It must get them in the order that `Step.continues` counts."""

    def __init__(self) -> None:
        self._count = 0  # of the steps so far
        self._last_index: int | None = None  # of the agent's latest step
        self._last_calls: Sequence[ToolCall] = ()  # the tool calls that its answer asked for
        self._answers: deque[str] = deque(maxlen=8)  # the latest answers that are long enough to recognize

    def add(self, step: Step) -> DigestedStep:
        """Digest the next step."""
        setup = step.setup or Setup()
        answer = step.answer or Message("assistant")
        # The words beside a tool call lead to nothing, and are seldom the same twice.
        answer_digest = _digest(answer.tool_calls or answer.text)
        if not step.is_judge:
            digested = DigestedStep(answer_digest, self._opening(step, setup), self._tool_results(step))
            self._last_index = self._count
            self._last_calls = answer.tool_calls
        elif step.continues is None:
            judge = JudgeSetup(_digest(step.answered_by or step.model), self._digest_unless_quoting([setup.system]))
            digested = DigestedStep(answer_digest, judge=judge)
        else:
            digested = DigestedStep(answer_digest)
        text = answer.text.strip()
        if len(text) >= _DISTINCTIVE_LENGTH:
            self._answers.append(text)
        self._count += 1
        return digested

    def _opening(self, step: Step, setup: Setup) -> FirstCallDigests | None:
        """Return the digests of an agent's step if it is an opening, and else None."""
        # A follow-up that names the previous answer by its id may have no system prompt, and that is no new one.
        if step.continues is not None and not setup.system:
            return None
        first_message = UNKNOWN
        if step.continues is None and step.messages:
            first_message = self._digest_unless_quoting([message.text for message in step.messages], step.messages)
        return FirstCallDigests(
            system=self._digest_unless_quoting([setup.system]),
            tools=_digest(setup.tools),
            model=_digest(step.model),
            settings=_digest(setup.settings),
            first_message=first_message,
            answered_by=_digest(step.answered_by) if step.answered_by else UNKNOWN,
            fingerprint=_digest(step.fingerprint) if step.fingerprint else UNKNOWN,
        )

    def _tool_results(self, step: Step) -> list[tuple[ToolCall, str]]:
        """Return the results of the calls that were just asked for. Any other is an old one that was rewritten.

        If the agent called a model in between, the tool may be an agent itself, and its result is then no evidence.
        """
        if step.continues is None or step.continues != self._last_index:
            return []
        return [
            (message.result_of, _digest([message.text, message.attachments]))
            for message in step.messages
            if message.result_of and message.result_of in self._last_calls
        ]

    def _digest_unless_quoting(self, texts: Sequence[str], whole: object = None) -> str:
        """Return the digest of the texts, or of the `whole` that they are from. Return `UNKNOWN` if they quote a model.

        A prompt that quotes an earlier answer differs from run to run, and that is no change of the user's.
        """
        if any(answer in text for answer in self._answers for text in texts):
            return UNKNOWN
        return _digest(whole or texts)


def digests_to_store(steps: Sequence[DigestedStep], outputs: str | None) -> str:
    """Return the digests of one trial as its result holds them. `outputs` is the digest of what it logged as such."""
    # An agent asks for the tool `search`, gets its result, and answers. That gives "c....<7 digests> tKKKKRRRRsearch".
    # The key of the first opening is `UNKNOWN`, as no model had answered before it.
    words: dict[str, str] = {}  # the rest of each word, by its start
    answers_so_far = UNKNOWN
    tools_run: set[str] = set()
    for step in steps:
        if step.opening:
            words.setdefault(f"c{answers_so_far}", "".join(step.opening))
        if step.judge:
            words[f"j{''.join(step.judge)}"] = ""
        for call, result in step.tool_results:
            key = _digest([call, sorted(tools_run)])
            has_safe_name = _TOOL_NAME.fullmatch(call.name) and redact_name(call.name) == call.name
            words.setdefault(f"t{key}", result + call.name if has_safe_name else result)
            tools_run.add(call.name)
        answers_so_far = digest_of_bytes((answers_so_far + step.answer).encode())
    if outputs:
        words["o"] = outputs
    return " ".join(start + rest for start, rest in words.items())


def digest_of_bytes(data: bytes) -> str:
    """Return a digest of three bytes. That is enough, as two texts that share one only hide that one difference."""
    return urlsafe_b64encode(blake2b(data, digest_size=3).digest()).decode()


def _digest(value: object) -> str:
    """Return the digest of a value without its dates and UUIDs, which differ from run to run."""
    # "Today is 2025-03-04" and "Today is 2026-11-30T09:15:00Z" have the same digest.
    text = json.dumps(msgspec.to_builtins(value))  # Unlike the quicker encoders, this takes a lone surrogate.
    pieces = []
    start = 0
    for match in _DATE_OR_UUID.finditer(text):
        is_date = match[0][3] == "-"
        before_the_dash = 4 if is_date else 8  # the digits of the year, or of the UUID's first part
        pieces.append(text[start : match.start() - before_the_dash])
        start = match.end()
    return digest_of_bytes("\0".join([*pieces, text[start:]]).encode())


def outputs_digest(stored: str) -> str:
    """Return the digest of one trial's outputs, which is the last of its words."""
    last = stored.rpartition(" ")[2]
    return last[1:] if last.startswith("o") else UNKNOWN


def for_baseline(trials: Sequence[str], with_outputs: bool) -> str:
    """Return what a baseline file keeps of the stored digests of a case's trials, which is as much as fits."""
    # The trials "tKKKKAAAAsearch oXXXX" and "tKKKKBBBBsearch oYYYY" become "tKKKK~~~~ oXXXXYYYY".
    outputs = [outputs_digest(trial) for trial in trials[:_MOST_OUTPUTS]]
    outputs_word = "o" + "".join(outputs) if with_outputs and set(outputs) != {UNKNOWN} else ""
    room = _MOST_IN_A_BASELINE - len(outputs_word)
    kept = []
    for word in _words_by_priority(trials):
        if len(word) < room:
            kept.append(word)
            room -= len(word) + 1
    kept.sort(key=lambda word: word[0])
    if outputs_word:
        kept.append(outputs_word)
    return " ".join(kept)


def _words_by_priority(trials: Sequence[str]) -> list[str]:
    """Return the words for what the trials agree on. The first two of each kind come before all the rest."""
    case = CaseDigests.of(trials)
    openings = [f"c{key}{''.join(opening)}" for key, opening in case.openings.items()]
    results = [f"t{key}{result}" for key, result in case.tool_results.items()]
    judges = [f"j{''.join(judge)}" for judge in case.judges]
    # What most trials had is likeliest to come again.
    times = Counter(word[:_KEY_END] for trial in trials for word in trial.split())
    for words in (openings, results):
        words.sort(key=lambda word: -times[word[:_KEY_END]])
    return [*openings[:2], *judges[:2], *results[:2], *openings[2:3], *results[2:], *openings[3:], *judges[2:]]


def from_baseline(kept: str, trials: int) -> list[str]:
    """Return stored digests for each of so many trials, from what `for_baseline` has `kept`.

    The first trial gets all that they agreed on, and each gets the digest of its own outputs.
    """
    # For three trials, "tKKKK~~~~ oXXXXYYYY" gives ["tKKKK~~~~ oXXXX", "oYYYY", ""].
    outputs = outputs_digest(kept)
    if outputs == UNKNOWN:
        return [kept] + [""] * (trials - 1)
    by_trial = ["o" + digest for digest in _split_into_digests(outputs)] or [""]
    by_trial[0] = kept.removesuffix("o" + outputs) + by_trial[0]
    return by_trial[:trials] + [""] * (trials - len(by_trial))
