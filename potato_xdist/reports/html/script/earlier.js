// Shows a regressed case's steps beside those of the earlier run, and marks where they first differ.

// These differ from run to run by themselves, so they are no difference.
const DATES_AND_IDS = /\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?)?|[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}/gi;
const masked = (text) => text.replace(DATES_AND_IDS, "");

// Returns all that the agent's steps sent and received, in order. An event is {step, kind, text}.
function eventsOf(steps) {
  const laidOut = (place) => outline(decoded(texts[place ?? 0]));
  const callText = ([name, input]) => `${name}(${texts[input]})`;
  function ofMessage({ role, text, calls = [], resultOf, attachments = [] }, kind) {
    const sizes = attachments.map((each) => `${each.kind} of size ${number(each.size)}`);
    if (role === "tool") return [[`the result of ${resultOf?.[0] ?? "a tool"}`, laidOut(text)]];
    return [[kind, present([texts[text], sizes]).join("\n")], ["the tools called", calls.map(callText).join("\n")]];
  }
  const ofStep = ({ model, setup, messages = [], answer }) => [
    ["the model", setup ? model : ""],
    ["the system prompt", texts[setup?.system ?? 0]],
    ["the tools offered", laidOut(setup?.tools)],
    ["the settings", setup?.settings ? outline(setup.settings) : ""],
    ...messages.flatMap((message) => ofMessage(message, `the ${message.role}'s message`)),
    ...(answer ? ofMessage(answer, "the answer") : []),
  ];
  const own = steps.filter((step) => !step.isJudge);
  return own.map((step) => ofStep(step).filter(([, text]) => text).map(([kind, text]) => ({ kind, text })));
}

// Pairs the events of one step by their kind, as {kind, before, now, differs}. A side that lacks one is undefined.
function pairEvents(before = [], now = []) {
  const left = [...before];
  const pairs = [];
  for (const { kind, text } of now) {
    const place = left.findIndex((each) => each.kind === kind);
    const passed = left.splice(0, place + 1);
    const match = passed.pop();
    pairs.push(...passed.map((each) => ({ kind: each.kind, before: each.text })), { kind, before: match?.text, now: text });
  }
  pairs.push(...left.map((each) => ({ kind: each.kind, before: each.text })));
  return pairs.map((pair) => ({ ...pair, differs: masked(pair.before ?? "") !== masked(pair.now ?? "") }));
}

// Compares a trial's steps with the earlier run's. Returns null unless the page has both.
function compareSteps(item, trial) {
  if (!item.earlierSteps || !trial.steps) return null;
  const [before, now] = [item.earlierSteps, trial.steps].map(eventsOf);
  // Where steps were left out of the page, only those that both sides have can be compared.
  const length = Math.min(
    Math.max(before.length, now.length),
    item.earlierLeftOut ? before.length : Infinity,
    trial.stepsLeftOut ? now.length : Infinity,
  );
  const steps = Array.from({ length }, (_, place) => pairEvents(before[place], now[place]));
  const pairs = steps.flatMap((each, place) => each.map((pair) => ({ ...pair, step: place + 1 })));
  return { pairs, first: pairs.find((pair) => pair.differs) };
}

const placeOf = ({ kind, step }) => `${kind}, in step ${step}`;

function pairView(pair, isFirst) {
  const title = `Step ${pair.step}: ${pair.kind}`;
  if (!pair.differs) {
    const summary = [muted(`${title}, as before `), element("span", "gist", (pair.now ?? pair.before).slice(0, 80))];
    return element("div", "same", fold(summary, () => element("div", "value", prose(pair.now ?? pair.before))));
  }
  const heading = element("h4", "", title, " ", isFirst && pill("first difference"));
  const sides = diff(pair.before ?? "(none)", pair.now ?? "(none)", ["Before", "Now"], true);
  return element("div", `differs${isFirst ? " first-difference" : ""}`, heading, sides);
}

function earlierView(item, trial) {
  const compared = compareSteps(item, trial);
  if (!compared) return null;
  const { pairs, first } = compared;
  const finding = first ? `The first difference is ${placeOf(first)}.` : "These steps are as before, dates and ids aside.";
  const isPartial = item.isCut || item.earlierLeftOut > 0 || trial.stepsLeftOut > 0;
  const content = [element("p", "finding", finding, isPartial && muted(" Only what fits in this page was compared.")), pairs.map((pair) => pairView(pair, pair === first))];
  return element("div", "earlier", section(`Steps, beside those of ${beforeName}`, element("div", "conversation", content)));
}
