"""How often a red run says whose change it was, for a simulated agent in which one cause is planted.

Its calls go through the real readers, digests, baseline file and scoring, all in this process.
"""

import json
import random
import sys
import uuid
from collections import Counter
from pathlib import Path
from statistics import fmean

from measure import against

from potato_xdist.calls import protocols
from potato_xdist.calls.steps import Conversations, FinishedCall
from potato_xdist.config.gate import Gate
from potato_xdist.model.results import combine_trials
from potato_xdist.model.step_digests import Digester, digest_of_bytes, digests_to_store
from potato_xdist.model.usage import Call
from potato_xdist.reports.clues import step_clues
from potato_xdist.scoring.baseline import Baseline, Pairing
from potato_xdist.store import baseline_file
from potato_xdist.store.record import Record

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from runs import Cases, case, judge

CASES = 80
DESKS = ("refunds", "shipping", "billing")
# What the right clue says. Any other that points somewhere is wrong.
CAUSES = {
    "prompt": ["sent differently: the system prompt, in"],
    "retriever": ["sent differently: the first message, in"],
    "tool's result": ["sent differently: the result of find_order, in"],
    "tool's description": ["sent differently: the tools' definitions, in"],
    "setting": ["sent differently: the settings, in"],
    "judge": ["the judge has another system prompt"],
    "drift": ["sent as before", "the provider reports another fingerprint"],
    "drift beside a harmless edit": ["so something else changed too", "the provider reports another fingerprint"],
}


class Trial:
    """A router picks a desk, whose agent reads documents, may call tools, and answers. A judge marks the answer."""

    def __init__(self, choose, cause, day, fingerprints):
        self.choose, self.cause, self.day, self.fingerprints = choose, cause, day, fingerprints
        self.steps, digester = [], Digester()
        self.conversations = Conversations(lambda step: self.steps.append(digester.add(step)))

    def ask(self, messages, answer, is_judge=False, **more):
        state = {"choices": [{"message": answer}], "system_fingerprint": self.choose.choice(self.fingerprints)}
        request = {"model": "small", "messages": messages, **more}
        figures = Call("small", 1, 1, None, None, is_judge=is_judge)
        answered = protocols.Answer("small", None, True, states=[state])
        self.conversations.add(FinishedCall(protocols.CHAT, request, "small", answered, figures))

    def run(self, number, chance):
        choose, cause = self.choose, self.cause
        question = f"What about order {number}?"
        desk = DESKS[number % 3] if choose.random() < 0.9 else choose.choice(DESKS)
        self.ask([said("system", "Pick a desk."), said("user", question)], said("assistant", desk))

        is_edited = desk == "refunds" and cause in ("prompt", "drift beside a harmless edit")
        has_lost_documents = cause == "retriever" and number % 4 == 0
        system = f"You work at {desk}. Today is {self.day}. Ticket {uuid.UUID(int=choose.getrandbits(128))}."
        documents = "" if has_lost_documents else f"Policy {number % 7} of {desk}."
        messages = [said("system", system + " Be brief." * is_edited), said("user", f"{documents}\n{question}")]
        description = "Finds things." if cause == "tool's description" else "Finds an order by its number."
        setup = {
            "tools": [{"function": {"name": name, "description": description}} for name in ("find_order", "search")],
            "temperature": 1.5 if cause == "setting" else 0.3,
        }
        has_bad_result = False
        for tool in [name for name, often in (("search", 0.3), ("find_order", 0.9)) if choose.random() < often]:
            arguments = {"number": number} if tool == "find_order" else {"words": f"wording {choose.randrange(9)}"}
            call = {"id": f"call_{choose.random()}", "function": {"name": tool, "arguments": json.dumps(arguments)}}
            self.ask(messages, asked := {"role": "assistant", "tool_calls": [call]}, **setup)
            has_bad_result = cause == "tool's result" and tool == "find_order" and number % 3 == 0
            result = "Not found." if has_bad_result else f"Found {arguments} at {self.day}T10:{choose.randint(10, 59)}Z"
            messages = [*messages, asked, {"role": "tool", "tool_call_id": call["id"], "content": result}]

        if has_lost_documents or has_bad_result or (is_edited and cause == "prompt"):
            chance *= 0.3
        elif cause in ("tool's description", "setting") or cause.startswith("drift"):
            chance *= 0.7
        is_right = choose.random() < chance
        answer = f"Order {number} is {'on its way' if is_right else 'lost'}, in wording {choose.randrange(3)}."
        self.ask(messages, said("assistant", answer), **setup)

        is_passed = is_right != (choose.random() < 0.03) and not (cause == "judge" and choose.random() < 0.3)
        rubric = "Mark the answer." + " Be strict." * (cause == "judge")
        self.ask([said("system", rubric), said("user", answer)], said("assistant", str(is_passed)), is_judge=True)
        return is_passed, digests_to_store(self.steps, digest_of_bytes(answer.encode()))


def said(role, text):
    return {"role": role, "content": text}


class Repeated(Cases):
    def results(self, only=None):
        trials = {}
        for each in super().results(only):
            trials.setdefault(each.id, []).append(each)
        return map(combine_trials, trials.values())


def simulate(choose, chances, trials, cause, day, fingerprints):
    results = []
    for number, chance in enumerate(chances):
        for trial in range(trials):
            is_passed, digests = Trial(choose, cause, day, fingerprints).run(number, chance)
            results.append(case(f"test_reply[{number}]", {"correct": is_passed}, trial=trial))
            results[-1].step_digests = digests
    return Repeated(results)


def write_baseline(run, path):
    """Return the bytes that the digests add to each line."""
    head = {"id": "ci-0001", "dataset_name": "desk", "created_at": "2027-01-01T00:00:00+00:00"}
    lines = list(baseline_file.lines_of(run))
    path.write_bytes(b"".join(baseline_file.encode(head, lines)))
    return [len(f', "steps": "{line.steps}"') for line in lines]


def clues_of(run, path):
    """Return whether the run is red, and its clues."""
    pairing = Pairing(run, Baseline("baseline", Record.at(path)))
    summary = judge(run, Gate(no_regression=["correct"]), pairing)
    return summary["verdict"] == "failed", [clue["text"] for clue in step_clues(summary, run.table, pairing).clues]


def outcome(cause, clues):
    others = [clue for clue in clues if not any(words in clue for words in CAUSES[cause])]
    if cause == "judge":  # it is true, and points nowhere
        others = [clue for clue in others if not clue.startswith("sent as before")]
    if others or (not cause.startswith("drift") and any("something else changed" in clue for clue in clues)):
        return "wrong"
    return "right" if any(words in clue for clue in clues for words in CAUSES[cause]) else "none"


def whose_change(folder, seed, baselines=40):
    """of the red runs of a noisy agent with one planted cause: how many name it, and how many point at another"""
    choose, path = random.Random(seed), folder / "baseline.json"
    counts = {cause: Counter() for cause in CAUSES}
    sizes, false_clues = [], 0
    for number in range(baselines):
        chances = [choose.betavariate(4.5, 0.5) for _ in range(CASES)]
        usual = ["fp_a", "fp_b"]
        sizes += write_baseline(simulate(choose, chances, (1, 3, 3, 5)[number % 4], "", "2027-01-01", usual), path)
        for cause in CAUSES:
            # Half of the providers that drift don't show it.
            fingerprints = ["fp_c"] if cause.startswith("drift") and choose.random() < 0.5 else usual
            is_red, clues = clues_of(simulate(choose, chances, 1, cause, "2027-02-03", fingerprints), path)
            if is_red:
                counts[cause][outcome(cause, clues)] += 1
        _, clues = clues_of(simulate(choose, chances, 1, "", "2027-02-03", usual), path)
        false_clues += any(not clue.startswith("sent as before") for clue in clues)
    for cause, own in counts.items():
        yield f"{cause}: {own['right']} right and {own['wrong']} wrong, of {own.total()} red runs"
    total = sum(counts.values(), Counter())
    yield against("the right one is named in", 100 * total["right"] / total.total(), at_least=90, unit="%")
    yield against("a wrong one in", 100 * total["wrong"] / total.total(), at_most=2, unit="%")
    yield f"{false_clues} of {baselines} unchanged runs point at something"
    yield f"the digests add {fmean(sizes):.0f} bytes to a case; {against('at most', max(sizes), at_most=199, unit='')}"
