// Builds the content of the case view: everything that one row's cases logged.

const titled = (title, value) => value !== undefined && section(title, valueView(value));

// `item` is a trial, or a case with its means.
function scoresView(item) {
  const entry = (key) => {
    const [classes, why] = [own(item.classes, key.name), own(item.notApplicable, key.name)];
    const comment = own(item.comments, key.name);
    const value = why === undefined ? score(item, key) : muted("not applicable");
    return element(
      "div",
      classes || comment || why ? "wide" : "",
      element("span", "named", muted(key.name), " ", value),
      classes && prose(muted("predicted "), classes[0], muted(", expected "), classes[1]),
      (comment ?? why) && prose(comment ?? why),
    );
  };
  const has = (key) => (scoreOf(item, key) ?? own(item.notApplicable, key.name)) !== undefined;
  // The table of calls has the other figures of usage.
  const shown = keys.filter((key) => has(key) && (!key.isUsage || key.hasColumn || key === keyInView()));
  return shown.length > 0 && element("div", "scores", shown.map(entry));
}

function comparedView({ compared }) {
  if (!compared) return null;
  const [left, op, right] = compared;
  // In quotes, "1" differs from 1, and a space at the end shows.
  const side = (value) => element("div", "value", tree(typeof value === "string" ? `"${value}"` : value));
  return element("div", "compared", side(left), element("code", "", op), side(right));
}

function errorView(trial) {
  if (!trial.error) return null;
  if (!FAULTY.includes(trial.outcome)) return section("Reason", element("div", "value", prose(trial.error)));
  const place = trial.place && element("p", "place", `at ${trial.place}`);
  const traceback = trial.traceback && fold("Traceback", () => element("pre", "", trial.traceback), true);
  return element("div", "error", element("pre", "message", trial.error), comparedView(trial), place, traceback);
}

function callsView({ calls, callsLeftOut = 0, steps }) {
  if (!calls) return null;
  const figure = (value, format) => (value === null ? muted("unknown") : format(value));
  const line = (call) => [
    [call.model, call.is_reused && [" ", pill("reused", "tag")]],
    figure(call.input_tokens, number),
    figure(call.output_tokens, number),
    figure(call.cost, dollars),
    figure(call.seconds, number),
  ];
  const content = () => [
    table(["model", "tokens in", "out", "cost", "seconds"], calls.map(line)),
    [...new Set(calls.map((call) => call.why_unknown))].map((why) => why && element("p", "muted", why)),
    callsLeftOut > 0 && element("p", "muted", `The record has ${number(callsLeftOut)} more.`),
  ];
  const isOpen = !steps && calls.length <= 5;
  return element("div", "calls", fold(counted(calls.length + callsLeftOut, "model call"), content, isOpen));
}

// Returns a logged conversation as lines of text, without the ids of its calls, which always differ.
function talkText(value) {
  const line = ({ role, parts }) => `${role}: ${leaves(parts.map(({ id, isError, ...part }) => part)).join(" ")}`;
  return findTurns(value)?.map(line).join("\n") ?? outline(value);
}

function outputView(trial, item) {
  const [{ outputs }, { baseline }] = [trial, item];
  if (baseline === undefined) return titled("Output", outputs);
  const whole = fold(muted(`Output of ${beforeName}`), () => valueView(baseline));
  if (outputs === undefined) return whole;
  const isTalk = findTurns(outputs) || findTurns(baseline);
  const [before, after] = [baseline, outputs].map((value) => (isTalk ? gist(value, "assistant") : outline(value)));
  const noun = isTalk ? "answer" : "output";
  const titles = [`The ${noun} of ${beforeName}`, `This run's ${noun}`];
  if (before !== after) return [diff(before, after, titles), isTalk && [titled("Output", outputs), whole]];
  // The same last words don't make the same case: the agent may have called another tool on the way.
  const first = compareSteps(item, trial)?.first;
  const isOtherTalk = isTalk && talkText(baseline) !== talkText(outputs);
  const but = first ? ", but the steps differ" : isOtherTalk ? ", but the conversation differs" : "";
  const talks = isOtherTalk && !first && diff(talkText(baseline), talkText(outputs), ["Before", "Now"], true);
  return [talks, titled("Output", outputs), muted(`The ${noun} is as in ${beforeName}${but}.`), isTalk && whole];
}

const trialView = (trial, item, scores) => [
  errorView(trial),
  scoresView(scores),
  titled("Input of this trial", trial.inputs),
  element("div", "pair", titled("First question", questionOf(trial)), titled("Last answer", answerOf(trial))),
  outputView(trial, item),
  earlierView(item, trial),
  titled("Reference of this trial", trial.reference),
  stepsView(trial),
  callsView(trial),
];

function trialsView(item) {
  const key = keyInView();
  if (item.trials.length === 1) return trialView(item.trials[0], item, { ...item.trials[0], before: item.before });
  const folds = worstFirst(item.trials, key).map((trial, place) => {
    const facts = [element("b", "", `Trial ${trial.number}`), outcome(trial), namedScores(trial, present([key]))];
    return element("div", "trial", fold(element("span", "facts", facts), () => trialView(trial, item, trial), !place));
  });
  const total = item.trials.length;
  const isShort = keys.some((each) => scoreOf(item, each) !== undefined && shortfall(item, each));
  return [
    scoresView(item) && section(isShort ? "Mean of the scored trials" : `Mean of ${total} trials`, scoresView(item)),
    section("Trials, worst first", folds),
  ];
}

function rowView(row) {
  const cases = sorted(row.cases, (item) => variants.indexOf(item.variant));
  const isShared = (name) => new Set(cases.map((item) => JSON.stringify(item[name]))).size === 1;
  const logged = (item, shared) => [
    isShared("inputs") === shared && titled("Input", item.inputs),
    isShared("parameters") === shared && titled("Parameters", item.parameters),
    isShared("reference") === shared && titled("Reference", item.reference),
  ];
  const facts = (item) => [
    item.variant && element("h3", "variant", variantName(item.variant)),
    item.outcome === "passed" ? pill("ran without error", "tag") : outcome(item),
    muted(`${number(item.duration)} s`),
  ];
  const tags = [...new Set(cases.flatMap((item) => item.tags))].map((tag) => pill(tag, "tag"));
  const hasVariants = Boolean(cases[0].variant);
  const isLinked = (item) => item.id === state.case || (row.id === state.case && item.variant === state.variant);
  const column = (item) =>
    element("article", hasVariants && isLinked(item) ? "linked" : "", [
      hasVariants && element("div", "facts", facts(item)),
      logged(item, false),
      trialsView(item),
      recentSection(item),
    ]);
  return [
    element("div", "facts", !hasVariants && facts(cases[0]), tags),
    element("div", "pair", logged(cases[0], true)),
    element("div", hasVariants ? "columns several" : "columns", cases.map(column)),
  ];
}
