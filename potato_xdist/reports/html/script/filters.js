// Picks cases by the fields of the address. Whatever is about scores looks at the key in view.

const COARSE_SCALE = 11; // different scores, as from 0 to 10
const spread = (values) => values.reduce((a, b) => Math.max(a, b)) - values.reduce((a, b) => Math.min(a, b));
const allCases = rows.flatMap((row) => row.cases);
const allTags = [...new Set(allCases.flatMap((item) => item.tags))].sort(byText);
const hasBaseline = allCases.some((item) => item.before);
const hasTrials = allCases.some((item) => item.trials.length > 1);

// Scores on a fine scale always differ a little, so they must differ by a quarter of their range.
function toleranceOf(key) {
  const values = new Set(allCases.flatMap((item) => item.trials.map((trial) => scoreOf(trial, key))));
  values.delete(undefined);
  return values.size > COARSE_SCALE ? spread([...values]) / 4 : 0;
}

function disagree(items, key) {
  const ran = items.filter((item) => item.outcome !== "not run");
  if (ran.length < 2) return false;
  const predicted = (item) => key && (item.trials ?? [item]).map((trial) => own(trial.classes, key.name)?.[0]).sort();
  const values = ran.map((item) => scoreOf(item, key));
  const stances = ran.map((item, place) => `${item.outcome} ${values[place] === undefined} ${predicted(item)}`);
  return new Set(stances).size > 1 || (key && spread(values) > (key.tolerance ??= toleranceOf(key)));
}

// Returns the filters for a key. A filter's `test` is given one case and its row.
// A filter with a `unit` counts rows, and not cases. A rare filter is hidden while it is empty.
function filtersFor(key) {
  const isPoor = (value) => merit(value, key) < merit(key.mean, key) || value === key.wrong;
  const [worse, better] = key?.direction ? ["regressed", "improved"] : ["down", "up"];
  const isScored = (item) => scoreOf(item, key) !== undefined;
  const wasScored = (item) => (item.before ? own(item.before, key.name) !== undefined : isScored(item));
  return present([
    { name: "", label: "all", test: () => true },
    { name: "failed", test: (item) => FAULTY.includes(item.outcome) },
    { name: "unscored", test: (item) => item.isUnscored },
    key && {
      name: "poor",
      label: key.direction === "lower" ? "high" : "low",
      title: `${key.name} is ${key.direction === "lower" ? "above" : "below"} its mean of ${number(key.mean)}`,
      test: (item) => isPoor(scoreOf(item, key)),
    },
    key && hasBaseline && [
      { name: "regressed", label: worse, test: (item) => gain(item, key) < 0 },
      { name: "improved", label: better, test: (item) => gain(item, key) > 0 },
      { name: "new", isRare: true, test: (item) => isScored(item) && !wasScored(item) },
      { name: "lost", label: "no longer scored", isRare: true, test: (item) => wasScored(item) && !isScored(item) },
    ],
    runs.length > 0 && Object.keys(HABITS).map((name) => ({
      name,
      isRare: true,
      test: (item) => habitOf(item, key) === name,
    })),
    hasTrials && { name: "trials", label: `trials disagree${key ? ` on ${key.name}` : ""}`, test: (item) => disagree(item.trials, key) },
    variants.length > 1 && {
      name: "variants",
      label: "variants disagree",
      unit: rowUnit,
      test: (_, row) => disagree(row.cases, key),
    },
  ]);
}

// Returns the bar of the summary's histogram that a score falls in, counted from 1.
function barOf(value, { low, high, counts }) {
  return 1 + Math.min(counts.length - 1, Math.floor(((value - low) / (high - low || 1)) * counts.length));
}

function barName(bar, { name, histogram: { low, high, counts } }) {
  if (counts.length === 2) return `${name} is ${bar - 1}`;
  const edge = (place) => low + ((high - low) * place) / counts.length;
  return `${name} from ${apart(edge(bar - 1), edge(bar)).join(" to ")}`;
}

// In a key that has truth values, the tables count 1 as True.
const TRUTHS = { 1: "True", true: "True", 0: "False", false: "False" };
const isClass = (name, wanted) => !wanted || [name || "(empty)", own(TRUTHS, name.toLowerCase())].includes(wanted);

function isPicked(item, key) {
  const hasClasses = (trial) => {
    const classes = key && own(trial.classes, key.name);
    return classes && isClass(classes[0], state.predicted) && isClass(classes[1], state.expected);
  };
  return (
    (!state.tag || item.tags.includes(state.tag)) &&
    (!state.variant || item.variant === state.variant) &&
    (!state.function || item.function === state.function) &&
    (!(state.expected || state.predicted) || item.trials.some(hasClasses)) &&
    (!state.bar || (key && barOf(scoreOf(item, key), key.histogram) === Number(state.bar))) &&
    (!state.error || item.trials.some((trial) => trial.fault === state.error)) &&
    (!state.model || item.trials.some((trial) => trial.calls?.some((call) => call.model === state.model)))
  );
}

function textsOf(item) {
  if (item.texts) return item.texts;
  const ofTrial = (trial) => [
    trial.inputs, trial.outputs, trial.reference,
    trial.error, trial.compared, trial.place, trial.comments, trial.notApplicable, trial.classes,
  ];
  // In a conversation, the search reads what was said and done, but not the roles and types.
  const said = (value) => {
    if (!isCompound(value)) return value;
    const turns = turnsOf(value);
    return turns?.map(({ parts }) => parts.map(({ id, isError, ...part }) => part)) ?? Object.values(value).map(said);
  };
  const values = [item.inputs, item.parameters, item.reference, item.baseline, ...item.trials.flatMap(ofTrial)];
  const ofSteps = item.trials.map((trial) => [questionOf(trial), answerOf(trial), stepTexts(trial)]);
  return (item.texts = leaves([values.map(said), [...new Set(present(ofSteps))]], [item.id, ...item.tags]));
}

// Returns a pattern for each word, and for each phrase in quotes. Straight and curly quotes are alike.
function searchTerms() {
  const pattern = (text) =>
    text
      .replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")
      .replace(/['‘’]/g, "['‘’]")
      .replace(/["“”]/g, '["“”]')
      .replace(/\s+/g, "\\s+");
  const terms = [...state.search.matchAll(/["“]([^"“”]+)["”]|\S+/g)];
  return terms.map(([word, phrase]) => RegExp(pattern(phrase ?? word), "i"));
}

// Returns each row that has every term of the search, with those of its cases that the address picks.
function pickedRows(key) {
  const terms = searchTerms();
  const has = (row, term) =>
    (row.name && term.test(row.name)) || row.cases.some((item) => textsOf(item).some((text) => term.test(text)));
  const found = rows.filter((row) => terms.every((term) => has(row, term)));
  return found.map((row) => ({ row, cases: row.cases.filter((item) => isPicked(item, key)) }));
}

function drawPicks(key) {
  const button = (name) => {
    const label = name === "bar" && key ? barName(Number(state.bar) || 1, key) : `${name} ${state[name]}`;
    const onclick = () => {
      go({ [name]: "" });
      byId("cases").focus({ preventScroll: true });
    };
    return element("button", { title: "Remove this filter", onclick }, label, " ×");
  };
  fill(byId("picks"), PICKS.filter((name) => state[name]).map(button));
}

// Returns the rows to list, each with its matching cases, and makes the controls show the state.
function applyFilters() {
  const key = keyInView();
  const [picked, filters] = [pickedRows(key), filtersFor(key)];
  const chosen = filters.find((each) => each.name === state.show) ?? filters[0];
  const matches = new Map();
  filters.forEach((each, place) => {
    let total = 0;
    for (const { row, cases } of picked) {
      const matching = cases.filter((item) => each.test(item, row));
      total += each.unit ? Math.sign(matching.length) : matching.length;
      if (each === chosen && matching.length) matches.set(row, matching);
    }
    // The buttons stay, so that one keeps the focus.
    const button = byId("filters").children[place] ?? byId("filters").appendChild(element("button"));
    fill(button, each.label ?? each.name, " ", element("span", "count", counted(total, each.unit ?? "case")));
    Object.assign(button, { title: each.title ?? "", onclick: () => go({ show: each.name }) });
    button.disabled = !total && each !== chosen && place > 0;
    button.hidden = button.disabled && Boolean(each.isRare);
    button.setAttribute("aria-pressed", each === chosen);
  });
  drawPicks(key);
  byId("shares").hidden = !hasTrials || !(state.expected || state.predicted);
  if (byId("search").value !== state.search) byId("search").value = state.search;
  const choices = [...new Set([...allTags, state.tag])].filter(Boolean);
  if (byId("tag").length !== choices.length + 1 || byId("tag").value !== state.tag) {
    byId("tag").length = 1;
    for (const tag of choices) byId("tag").add(new Option(tag, tag, false, tag === state.tag));
  }
  byId("tag").hidden = !choices.length;
  byId("key").selectedIndex = keys.indexOf(key);
  return matches;
}

function startFilters() {
  for (const key of keys) byId("key").add(new Option(`Key: ${key.name}`));
  byId("key").hidden = keys.length < 2;
  byId("key").onchange = () => go({ key: keys[byId("key").selectedIndex].name });
  byId("tag").onchange = () => go({ tag: byId("tag").value });
  byId("search").oninput = () => go({ search: byId("search").value }, Boolean(state.search));
}
