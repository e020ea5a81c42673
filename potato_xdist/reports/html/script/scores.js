// Reads the run's data, and shows a score.

const { keys, variants, runs, rows, texts, beforeName } = JSON.parse(byId("data").textContent);
const nameOf = (row) => row.name ?? row.id; // An address holds the id, and people read the name.
const FAULTY = ["crashed", "errored", "failed"];

// A key may be called "constructor".
const own = (object, name) => (object && Object.hasOwn(object, name) ? object[name] : undefined);
const scoreOf = (item, key) => key && own(item?.scores, key.name);
const variantName = (variant) => variant.slice(variant.indexOf("=") + 1);

// This is the word for a row of the list.
const rowUnit = variants.length ? "input" : "case";

// Returns a score with its sign set so that more is better, if the key's direction is known.
const merit = (value, key) => (key.direction === "lower" ? -value : value);

// Returns the gain in merit since the baseline, or NaN if either run lacks the score.
const gain = (item, key) => merit(scoreOf(item, key) - own(item.before, key.name), key);

// Returns words such as "3 of 5 scored" if a case's mean lacks some of its trials, and otherwise false.
function shortfall(item, key) {
  const scored = item.trials?.filter((trial) => scoreOf(trial, key) !== undefined).length;
  return scored < item.trials?.length && `${scored} of ${item.trials.length} scored`;
}

// A change by less than this share of a score gets no colour, or a wobble would look like a collapse.
const SLIGHT = 0.1;
const inUnit = (text, key) => (key.name === "usage.cost" ? `$${text}` : text);

function score(item, key) {
  const [now, before] = [scoreOf(item, key), own(item.before, key.name)];
  if (now === undefined) return muted("–");
  const lack = shortfall(item, key);
  const note = lack && [" ", element("span", "lack", lack)];
  if (before === undefined || before === now) {
    return [element("span", now === key.wrong ? "score worse" : "score", inUnit(number(now), key)), note];
  }
  // A mean may have risen only because its bad trial is missing.
  const isSlight = Math.abs(now - before) < SLIGHT * Math.max(Math.abs(now), Math.abs(before));
  const tone = !key.direction || isSlight ? "" : gain(item, key) < 0 ? "worse" : lack ? "" : "better";
  const [was, is] = apart(before, now).map((text) => inUnit(text, key));
  return [element("span", `score ${tone}`, muted(`${was} → `), is), note];
}

const namedScores = (item, shown) =>
  shown
    .filter((key) => scoreOf(item, key) !== undefined)
    .map((key) => element("span", "named", muted(key.name), " ", score(item, key)));

// A test that passed may hold a wrong answer, so the page only says that it ran.
const outcome = (item) => (item.outcome === "passed" ? muted("ran") : pill(item.outcome));

// Sorts by outcome, then by the key in view, then by the other keys.
function worstFirst(trials, key) {
  if (trials.length === 1) return trials;
  const deciding = [key, ...keys].filter((each) => each?.direction);
  const rank = (trial) => [
    FAULTY.includes(trial.outcome) ? 0 : 1,
    ...deciding.map((each) => merit(scoreOf(trial, each), each)),
  ];
  const compare = ([a], [b]) => a.map((value, place) => value - b[place]).find(Boolean) ?? 0;
  return trials.map((trial) => [rank(trial), trial]).sort(compare).map(([, trial]) => trial);
}
