// Picks rows by search, tag and filter. Whatever is about scores looks at the key in view.

const COARSE_SCALE = 11; // different scores, as from 0 to 10
const spread = (values) => values.reduce((a, b) => Math.max(a, b)) - values.reduce((a, b) => Math.min(a, b));
const allCases = rows.flatMap((row) => row.cases);
const allTags = [...new Set(allCases.flatMap((item) => item.tags))].sort();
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

function filtersFor(key) {
  const any = (test) => (row) => row.cases.some(test);
  const isPoor = (value) => merit(value, key) < merit(key.mean, key) || value === key.wrong;
  const [worse, better] = key?.direction ? ["regressed", "improved"] : ["down", "up"];
  return present([
    { name: "", label: "all", test: () => true },
    { name: "failed", test: any((item) => FAULTY.includes(item.outcome)) },
    { name: "unscored", test: any((item) => item.isUnscored) },
    key && {
      name: "poor",
      label: key.direction === "lower" ? "high" : "low",
      title: `${key.name} is ${key.direction === "lower" ? "above" : "below"} its mean of ${number(key.mean)}`,
      test: any((item) => isPoor(scoreOf(item, key))),
    },
    key && hasBaseline && { name: "regressed", label: worse, test: any((item) => gain(item, key) < 0) },
    key && hasBaseline && { name: "improved", label: better, test: any((item) => gain(item, key) > 0) },
    hasTrials && { name: "trials", label: "trials disagree", test: any((item) => disagree(item.trials, key)) },
    variants.length > 1 && { name: "variants", label: "variants disagree", test: (row) => disagree(row.cases, key) },
  ]);
}

function textsOf(item) {
  const ofTrial = (trial) => [
    trial.inputs, trial.outputs, trial.reference,
    trial.error, trial.place, trial.comments, trial.notApplicable, trial.classes,
  ];
  // Of a conversation, what was said and done, but not its roles and types.
  const said = (value) => {
    if (!isCompound(value)) return value;
    const turns = turnsOf(value);
    return turns?.map(({ parts }) => parts.map(({ id, isError, ...part }) => part)) ?? Object.values(value).map(said);
  };
  const values = [item.inputs, item.reference, item.baseline, ...item.trials.flatMap(ofTrial)];
  return (item.texts ??= leaves(values.map(said), [item.id, ...item.tags]));
}

// The rows with the tag and with every word of the search.
function searchedRows() {
  const literal = (word) => RegExp(word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i");
  const words = (state.search.match(/\S+/g) ?? []).map(literal);
  const has = (row, word) => row.cases.some((item) => textsOf(item).some((text) => word.test(text)));
  const isTagged = (row) => !state.tag || row.cases.some((item) => item.tags.includes(state.tag));
  return rows.filter((row) => isTagged(row) && words.every((word) => has(row, word)));
}

// Returns the rows to list, and makes the controls show the state.
function applyFilters() {
  const [key, searched] = [keyInView(), searchedRows()];
  const filters = filtersFor(key).map((each) => ({ ...each, rows: searched.filter(each.test) }));
  const chosen = filters.find((each) => each.name === state.show) ?? filters[0];
  filters.forEach((each, place) => {
    // The buttons stay, so that one keeps the focus.
    const button = byId("filters").children[place] ?? byId("filters").appendChild(element("button"));
    fill(button, each.label ?? each.name, " ", element("span", "count", count(each.rows.length)));
    Object.assign(button, { title: each.title ?? "", onclick: () => go({ show: each.name }) });
    button.disabled = !each.rows.length && each !== chosen && place > 0;
    button.setAttribute("aria-pressed", each === chosen);
  });
  if (byId("search").value !== state.search) byId("search").value = state.search;
  const choices = [...new Set([...allTags, state.tag])].filter(Boolean);
  if (byId("tag").length !== choices.length + 1 || byId("tag").value !== state.tag) {
    byId("tag").length = 1;
    for (const tag of choices) byId("tag").add(new Option(tag, tag, false, tag === state.tag));
  }
  byId("tag").hidden = !choices.length;
  byId("key").selectedIndex = keys.indexOf(key);
  return chosen.rows;
}

function startFilters() {
  for (const key of keys) byId("key").add(new Option(`Key: ${key.name}`));
  byId("key").hidden = keys.length < 2;
  byId("key").onchange = () => go({ key: keys[byId("key").selectedIndex].name });
  byId("tag").onchange = () => go({ tag: byId("tag").value });
  byId("search").oninput = () => go({ search: byId("search").value }, Boolean(state.search));
}
