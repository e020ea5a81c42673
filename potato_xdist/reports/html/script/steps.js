// Shows a trial's steps as conversations. A step gives each text by its number in `texts`.

const dollars = (cost) => `$${number(cost)}`;
// A tool's result names its call by the tool and the arguments.
const callId = ([name, input]) => `${name} ${input}`;

// The list and the case view show these where a case logged nothing.
const questionOf = (trial) => texts[trial.question] || undefined;
const answerOf = (trial) => texts[trial.answer] || undefined;

// Returns each text that was sent or received, for the search.
// The tools' definitions would make every tool match every case.
function stepTexts({ steps = [] }) {
  const ofMessage = ({ text, calls = [] }) => [texts[text], calls.map(([name, input]) => [name, texts[input]])];
  return steps.map(({ setup, messages = [], answer = {} }) => [texts[setup?.system], [...messages, answer].map(ofMessage)]);
}

function turnOfMessage({ role, text = 0, calls = [], resultOf, attachments = [] }) {
  const size = ({ kind, size }) => counted(size, kind === "embedding" ? "number" : "byte");
  const parts = [
    role === "tool" ? { result: texts[text], id: resultOf ? callId(resultOf) : "" } : text > 0 && { text: texts[text] },
    calls.map((call) => ({ call: call[0], id: callId(call), input: decoded(texts[call[1]]) || {} })),
    attachments.map((each) => ({ note: `${each.kind} of ${size(each)}` })),
  ];
  return { role, parts: present(parts) };
}

// A conversation is {steps, inner, number, during}. A step joins the one whose last step it continues, or else starts one.
// One that starts while another waits for its tools, as a sub-agent's does, is `inner` to that one's step.
function conversationsOf(steps) {
  const [outer, ending] = [[], new Map()];
  const continued = new Set(steps.map((step) => step.continues));
  let count = 0;
  for (const step of steps) {
    let talk = ending.get(step.continues);
    ending.delete(step.continues);
    if (!talk) {
      const last = (each) => each.steps.at(-1);
      const host = outer.findLast((each) => last(each).answer?.calls && continued.has(last(each).place));
      talk = { steps: [], inner: [], number: ++count, during: host && last(host) };
      (host?.inner ?? outer).push(talk);
    }
    talk.steps.push(step);
    ending.set(step.place, talk);
  }
  return outer;
}

function stepFacts({ place, model, seconds, cost, isReused }) {
  const figures = [`step ${place + 1}`, model, seconds !== undefined && `${number(seconds)} s`];
  const facts = present([figures, cost === undefined ? "cost unknown" : dollars(cost), isReused && "reused"]);
  return facts.join(" · ");
}

function setupView({ tools, settings }) {
  const offered = decoded(texts[tools] ?? "");
  const names = listOf(offered).map((tool) => (tool?.function ?? tool)?.name).filter((name) => typeof name === "string");
  const summary = present([tools && (names.length ? `tools: ${names.join(", ")}` : "tools"), settings && "settings"]);
  const content = () => tree({ ...settings, ...(tools && { tools: offered }) });
  return summary.length > 0 && element("div", "setup", fold(muted(summary.join(" · ")), content));
}

function talkView({ steps, inner, number: place, during }, isNamed) {
  const turns = steps.flatMap((step) => {
    const { setup, messages = [], answer } = step;
    const reply = answer ? turnOfMessage(answer) : { role: "assistant", parts: [{ note: "the answer couldn't be read" }] };
    return present([
      setup && { parts: [], view: setupView(setup) },
      setup?.system && turnOfMessage({ role: "system", text: setup.system }),
      messages.map(turnOfMessage),
      { ...reply, facts: stepFacts(step) },
      inner.filter((each) => each.during === step).map((each) => ({ parts: [], view: talkView(each, true) })),
    ]);
  });
  const { continues } = steps[0];
  const title = [
    `Conversation ${place}`,
    continues !== undefined && `, which goes on from step ${continues + 1}`,
    during && `, while the tools of step ${during.place + 1} ran`,
  ];
  const views = withResults(turns).map((turn) => ("view" in turn ? turn.view : turnView(turn)));
  return element("div", `conversation${isNamed ? " talk" : ""}`, isNamed && element("h4", "", title), views);
}

function talksView(steps) {
  const outer = conversationsOf(steps);
  return element("div", "conversation", outer.map((talk) => talkView(talk, outer.length > 1)));
}

function totals(steps) {
  const sum = (name) => steps.reduce((total, step) => total + step[name], 0); // NaN if any is unknown
  const [seconds, cost] = [sum("seconds"), sum("cost")];
  return present([counted(steps.length, "step"), seconds >= 0 && `${number(seconds)} s`, cost >= 0 && dollars(cost)]).join(" · ");
}

function stepsView({ steps = [], stepsLeftOut = 0 }) {
  const placed = steps.map((step, place) => ({ ...step, place }));
  const [agents, judges] = [false, true].map((isJudge) => placed.filter((step) => Boolean(step.isJudge) === isJudge));
  return [
    agents.length > 0 && element("div", "steps", section(["Conversation ", muted(totals(agents))], talksView(agents))),
    judges.length > 0 && element("div", "judge", fold(["The judge ", muted(totals(judges))], () => talksView(judges))),
    stepsLeftOut > 0 && element("p", "muted", `The record has ${counted(stepsLeftOut, "more step")}.`),
  ];
}
