// Draws the table of cases. With variants, each variant is a column.

const PAGE = 50;
const PREVIEW = 240;
const AROUND = 40; // characters on each side of a match
const DRAG = 4; // pixels
const list = { rows, matches: new Map(), limit: PAGE, columns: [], pressedAt: null };

// This is what every id starts with, if all cases are in one file.
const commonFile = (() => {
  const file = /^.*?::/.exec(rows[0]?.id ?? "")?.[0] ?? "";
  return rows.every((row) => row.id.startsWith(file)) ? file : "";
})();

const preview = (text, kind = "") =>
  element("p", { className: `preview ${kind}`, dir: "auto" }, text.slice(0, PREVIEW));

function outputPreview(item) {
  const [trial] = worstFirst(item.trials, keyInView());
  if (trial.error) return preview(trial.error, FAULTY.includes(trial.outcome) ? "fault" : "");
  return preview(gist(trial.outputs ?? answerOf(trial), "assistant"));
}

function questionPreview(item) {
  const inputs = item.inputs ?? questionOf(item.trials[0]) ?? item.parameters;
  const asked = findTurns(inputs) ? gist(inputs, "user") : leaves(inputs).join(" · ");
  return asked && preview(asked, "question");
}

// Shows the words around the first match of each term of the search.
function matchesView(row) {
  const all = state.search ? [nameOf(row), ...row.cases.flatMap(textsOf)] : [];
  return searchTerms().map((term) => {
    const text = all.find((each) => term.test(each));
    if (text === undefined) return null;
    const { 0: found, index } = term.exec(text);
    const [start, end] = [Math.max(0, index - AROUND), index + found.length];
    const after = text.slice(end, end + AROUND) + (end + AROUND < text.length ? "…" : "");
    return element("p", "match", start > 0 && "…", text.slice(start, index), element("mark", "", found), after);
  });
}

function nameCell(row, below) {
  const name = element("button", { title: nameOf(row) }, nameOf(row).slice(commonFile.length));
  return element("th", { scope: "row" }, name, questionPreview(row.cases[0]), below, matchesView(row));
}

function labelled(label, ...content) {
  const cell = element("td", "", content);
  cell.dataset.label = label;
  return cell;
}

function mean(items, key) {
  const values = items.map((item) => scoreOf(item, key)).filter((value) => value !== undefined);
  return values.length ? inUnit(number(values.reduce((sum, value) => sum + value) / values.length), key) : "–";
}

// A column is {id, name, value, cell}, and may have a `mean` of the listed rows. Its id is what the address sorts by.
function plainColumns() {
  const column = (id, name, value, content) => ({
    id,
    name,
    value: (row) => value(row.cases[0]),
    cell: (row) => labelled(name, content(row.cases[0])),
  });
  const ofKey = (key) => ({
    ...column(`key:${key.name}`, key.name, (item) => scoreOf(item, key), (item) => score(item, key)),
    mean: (listed) => mean(listed.map((row) => row.cases[0]), key),
  });
  const inView = keyInView();
  const hasRecent = inView && inView.middle !== null;
  const failures = (item) => own(item.recent, inView.name)?.filter((value) => isFailure(value, inView)).length;
  return present([
    { id: "case", name: "case", value: nameOf, cell: (row) => nameCell(row, outputPreview(row.cases[0])) },
    ...keys.filter((key) => key.hasColumn || key === keyInView()).map(ofKey),
    hasRecent && column("recent", "recent runs", failures, (item) => recentView(item, inView)),
    column("test", "test", (item) => item.outcome, outcome),
    column("seconds", "seconds", (item) => item.duration, (item) => muted(number(item.duration))),
  ]);
}

function variantColumns() {
  const key = keyInView();
  function answer(item) {
    const chosen = [key, ...keys].filter((each) => scoreOf(item, each) !== undefined).slice(0, 1);
    const facts = [item.outcome !== "passed" && outcome(item), namedScores(item, chosen), recentView(item, key)];
    return [element("p", "facts", facts), outputPreview(item)];
  }
  const ofVariant = (variant, place) => {
    const casesOf = (row) => row.cases.filter((item) => item.variant === variant);
    const matchesOf = (row) => list.matches.get(row).filter((item) => item.variant === variant);
    function cell(row) {
      if (!row.cases[0].variant) return !place && element("td", { colSpan: variants.length }, answer(row.cases[0]));
      const node = labelled(variantName(variant), casesOf(row).map(answer));
      node.classList.toggle("unmatched", !matchesOf(row).length);
      node.dataset.case = casesOf(row)[0]?.id ?? "";
      return node;
    }
    return {
      id: `variant:${variant}`,
      name: variantName(variant),
      value: (row) => scoreOf(casesOf(row)[0], key),
      cell,
      mean: (listed) => key && [muted(key.name), " ", mean(listed.flatMap(matchesOf), key)],
    };
  };
  return [{ id: "case", name: "input", value: nameOf, cell: nameCell }, ...variants.map(ofVariant)];
}

function drawRows() {
  const shown = list.rows.slice(0, list.limit);
  function open(event, row) {
    const { clientX, clientY } = list.pressedAt ?? event;
    const isDrag = event.detail > 0 && Math.hypot(event.clientX - clientX, event.clientY - clientY) > DRAG;
    if (!isDrag || getSelection().isCollapsed) go({ case: event.target.closest("td")?.dataset.case || row.id });
  }
  const cells = (row) => list.columns.map((column) => column.cell(row));
  fill(byId("list").tBodies[0], shown.map((row) => element("tr", { onclick: (event) => open(event, row) }, cells(row))));
  const cases = [...list.matches.values()].flat().length;
  const held = variants.length ? `, which hold ${counted(cases, "matching case")}` : "";
  const showing = `Showing ${number(shown.length)} of ${counted(list.rows.length, rowUnit)}${held}`;
  byId("count").textContent = shown.length ? showing : "No case matches.";
  byId("marks").hidden = !byId("list").querySelector(".recent");
  byId("more").hidden = shown.length === list.rows.length;
}

function drawHead() {
  const [names, means] = byId("list").tHead.rows;
  const focused = [...names.cells].findIndex((cell) => cell.contains(document.activeElement));
  fill(names, list.columns.map(({ id, name }) => {
    const button = element("button", { onclick: () => go({ sort: nextSort(state.sort, id) }) }, name);
    const header = element("th", { scope: "col" }, button);
    markSorted(header, sortColumn(state.sort) === id, state.sort[0] === "-");
    return header;
  }));
  names.cells[focused]?.firstChild.focus();
  const matching = [...list.matches.values()].reduce((total, cases) => total + cases.length, 0);
  const cells = list.columns.slice(1).map((column) => labelled(column.name, column.mean?.(list.rows)));
  fill(means, element("th", { scope: "row" }, `Mean of the ${counted(matching, variants.length ? "matching case" : "listed case")}`), cells);
  means.hidden = !keys.length || !list.rows.length;
}

// Returns the lowest merit among the row's matching cases, on the key in view.
function worstMerit(row) {
  const key = keyInView();
  const scores = list.matches.get(row).map((item) => scoreOf(item, key)).filter((value) => value !== undefined);
  return scores.length ? Math.min(...scores.map((value) => merit(value, key))) : undefined;
}

function drawList() {
  list.columns = variants.length ? variantColumns() : plainColumns();
  const column = list.columns.find(({ id }) => id === sortColumn(state.sort));
  list.matches = applyFilters();
  list.rows = [...list.matches.keys()];
  if (column) list.rows = sorted(list.rows, column.value, state.sort[0] === "-");
  else if (state.key && keyInView()?.direction) list.rows = sorted(list.rows, worstMerit);
  list.limit = PAGE;
  drawHead();
  drawRows();
}

function showMore(limit) {
  list.limit = limit;
  drawRows();
}

function focusRow(row) {
  const place = list.rows.indexOf(row);
  if (place >= list.limit && place < 20 * PAGE) showMore(place + PAGE);
  byId("list").tBodies[0].rows[place]?.querySelector("button").focus();
}

function startList() {
  byId("list").classList.toggle("side-by-side", variants.length > 0);
  byId("list").style.setProperty("--variants", variants.length);
  byId("list").onmousedown = (event) => (list.pressedAt = event);
  byId("more").onclick = () => {
    const firstNew = list.rows[list.limit];
    showMore(list.limit + 4 * PAGE);
    focusRow(firstNew);
  };
  watch(LIST_FIELDS, drawList);
}
