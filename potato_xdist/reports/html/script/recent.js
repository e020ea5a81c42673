// Shows a case's scores in the last few runs, oldest first.

const HABITS = { "newly fail": "newly fails", "always fail": "always fails", flaky: "flaky" };

const habitOf = (item, key) => key && own(item.habits, key.name);
const isFailure = (value, key) => value !== null && merit(value, key) <= merit(key.middle, key);

function recentView(item, key, hasNumbers = false) {
  const scores = key && own(item.recent, key.name);
  const label = (value) => (value === null ? "–" : number(value));
  function mark(value, place) {
    const isJudged = value !== null && key.middle !== null;
    const kind = !isJudged ? "" : isFailure(value, key) ? "bad" : "good";
    return element("span", { className: kind, title: `${runs[place]}: ${label(value)}` }, hasNumbers && label(value));
  }
  const marks = scores && (hasNumbers || key.middle !== null) && element("span", "recent", scores.map(mark));
  if (marks) Object.assign(marks, { role: "img", ariaLabel: `Oldest first: ${scores.map(label).join(", ")}` });
  return present([marks, habitOf(item, key) && element("span", "habit muted", HABITS[habitOf(item, key)])]);
}

function recentSection(item) {
  const shown = keys.filter((key) => key === keyInView() || key.middle !== null);
  const lines = shown
    .map((key) => [key, recentView(item, key, true)])
    .filter(([, view]) => view.length)
    .map(([key, view]) => element("p", "facts", muted(key.name), view));
  return lines.length > 0 && section(`The last ${runs.length} runs, oldest first`, lines);
}
