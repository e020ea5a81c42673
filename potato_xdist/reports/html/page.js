"use strict";
const byId = (id) => document.getElementById(id);
const { keys, cases, variants } = JSON.parse(byId("data").textContent);
const PAGE = 50;
const MAX_DIFF_CELLS = 4e6;
const siblings = Map.groupBy(cases, (item) => item.row);
const rows = [...siblings.values()].map(([first]) => first);
const state = { flag: "", column: null, descending: false, limit: PAGE, shown: rows, step: null };

// Users' text only ever enters the page as a text node.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child !== null && child !== undefined));
  return node;
}
const pill = (text, kind = text) => element("span", { className: `pill ${kind}` }, text);
const own = (object, key) => (Object.hasOwn(object, key) ? object[key] : undefined);
const number = (value) => String(Number(Math.abs(value) >= 1 ? value.toFixed(3) : value.toPrecision(3)));

function score(item, { key, lower }) {
  const [now, before] = [own(item.scores, key), own(item.before, key)];
  if (now === undefined) return "–";
  if (before === undefined || before === now) return number(now);
  const className = now < before !== lower ? "worse" : "better";
  return element("span", { className }, `${number(before)} → ${number(now)}`);
}

const plainColumns = [
  { name: "case", value: (item) => item.id, cell: (item) => element("th", { scope: "row" }, element("button", {}, item.id)) },
  { name: "outcome", value: (item) => item.outcome, cell: (item) => element("td", {}, pill(item.outcome)) },
  ...keys.slice(0, byId("list").dataset.columns).map((key) => ({
    name: key.key,
    value: (item) => own(item.scores, key.key),
    cell: (item) => element("td", {}, score(item, key)),
  })),
  { name: "seconds", value: (item) => item.duration, cell: (item) => element("td", {}, item.duration.toFixed(2)) },
  {
    name: "output",
    value: (item) => item.texts.outputs,
    cell: (item) => element("td", { className: "preview" }, (item.texts.error ?? item.texts.outputs ?? "").slice(0, 200)),
  },
];

const listed = (scores) => Object.entries(scores).map(([key, value]) => `${key} ${number(value)}`).join(", ");
const answer = (item) =>
  item ? [pill(item.outcome), ` ${listed(item.scores)}`, element("p", { className: "muted" }, (item.texts.error ?? item.texts.outputs ?? "").slice(0, 200))] : [];
const variantColumns = variants.map((name, index) => {
  const of = (item) => siblings.get(item.row).find((each) => each.variant === name);
  const cell = (item) => {
    if (!item.variant) return index ? null : element("td", { className: "answer", colSpan: variants.length }, ...answer(item));
    const onclick = (event) => (event.stopPropagation(), open(siblings.get(item.row), siblings.get(item.row).indexOf(of(item))));
    return element("td", { className: "answer", onclick }, ...answer(of(item)));
  };
  return { name, value: (item) => Object.values(of(item)?.scores ?? {})[0], cell };
});
const inputColumn = { name: "input", value: (item) => item.row, cell: (item) => element("th", { scope: "row" }, element("button", {}, item.row)) };
const columns = variants.length ? [inputColumn, ...variantColumns] : plainColumns;
for (const items of siblings.values()) {
  const stances = items.map((item) => JSON.stringify([item.outcome, item.classes, keys.map(({ key }) => key.startsWith("usage.") || own(item.scores, key))]));
  if (new Set(stances).size > 1) items[0].flags.push("disagree");
}
const inRow = (item, test) => siblings.get(item.row).some(test);

let ordered = rows;
function sortBy(column) {
  state.descending = state.column === column && !state.descending;
  state.column = column;
  const sign = state.descending ? -1 : 1;
  const missing = rows.filter((item) => column.value(item) === undefined);
  const pairs = rows.map((item) => [column.value(item), item]).filter(([value]) => value !== undefined);
  pairs.sort(([a], [b]) => (a < b ? -sign : a > b ? sign : 0));
  ordered = pairs.map(([, item]) => item).concat(missing);
  for (const { header } of columns) header.removeAttribute("aria-sort");
  column.header.setAttribute("aria-sort", state.descending ? "descending" : "ascending");
  filter();
}

function filter() {
  const query = new RegExp(byId("search").value.trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i");
  const matches = (item) => [item.id, ...item.tags, ...Object.values(item.texts)].some((text) => query.test(text));
  const tag = tags[byId("tag").selectedIndex - 1];
  state.shown = ordered.filter(
    (row) =>
      inRow(row, (item) => !state.flag || item.flags.includes(state.flag)) &&
      inRow(row, (item) => (tag === undefined || item.tags.includes(tag)) && matches(item)),
  );
  state.limit = PAGE;
  draw();
}

function draw() {
  const rows = state.shown.slice(0, state.limit).map((item, index) =>
    element("tr", { onclick: () => open(state.shown, index) }, ...columns.map((column) => column.cell(item))),
  );
  byId("list").tBodies[0].replaceChildren(...rows);
  byId("count").textContent = `Showing ${rows.length.toLocaleString("en")} of ${state.shown.length.toLocaleString("en")}`;
  byId("more").hidden = rows.length === state.shown.length;
}

// Both texts, with the words outside their longest common subsequence marked.
function diff(before, after) {
  const [a, b] = [before, after].map((text) => text.match(/[\p{L}\p{N}]+\s*|[^]\s*/gu) ?? []);
  if (a.length * b.length > MAX_DIFF_CELLS) return [[before], [after]];
  const common = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
  for (let i = a.length - 1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      common[i][j] = a[i] === b[j] ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
    }
  }
  const [left, right] = [element("span"), element("span")];
  for (let i = 0, j = 0; i < a.length || j < b.length; ) {
    if (a[i] === b[j]) {
      left.append(a[i++]);
      right.append(b[j++]);
    } else if (j === b.length || (i < a.length && common[i + 1][j] >= common[i][j + 1])) {
      left.append(element("del", {}, a[i++]));
    } else {
      right.append(element("ins", {}, b[j++]));
    }
  }
  return [[left], [right]];
}

const block = (title, ...content) =>
  content[0] === undefined ? null : element("section", {}, element("h3", {}, title), element("pre", {}, ...content));
const table = (header, rows) =>
  element("div", { className: "scroll" }, element("table", {},
    element("thead", {}, element("tr", {}, ...header.map((name) => element("th", { scope: "col" }, name)))),
    element("tbody", {}, ...rows.map((row) => element("tr", {}, ...row.map((cell) => element("td", {}, cell))))),
  ));

function open(list, index) {
  const item = list[index];
  if (!item) return;
  state.step = (by) => open(list, index + by);
  const { texts } = item;
  const scored = keys.filter(({ key }) => Object.hasOwn(item.scores, key));
  const [before, after] = texts.baseline === undefined ? [] : diff(texts.baseline, texts.outputs ?? "");
  const trials = item.trials.map(([trial, outcome, scores]) => [trial, pill(outcome), listed(scores), texts[`trial:${trial}`]]);
  const parts = [
    element("p", { className: "pills" }, pill(item.outcome), ...item.tags.map((tag) => pill(tag, "tag"))),
    scored.length ? table(["key", "score", "comment"], scored.map((key) => [key.key, score(item, key), texts[`comment:${key.key}`]])) : null,
    ...Object.entries(item.classes).map(([key, [predicted, expected]]) => block(key, `predicted ${predicted}, expected ${expected}`)),
    block("Error", texts.error),
    block("Input", texts.inputs),
    before
      ? element("div", { className: "pair" }, block("Baseline output", ...before), block("Output", ...after))
      : block("Output", texts.outputs),
    block("Reference", texts.reference_outputs),
    trials.length ? table(["trial", "outcome", "scores", "output"], trials) : null,
  ];
  byId("case-title").textContent = item.id;
  byId("case-body").replaceChildren(...parts.filter(Boolean));
  if (!byId("case").open) byId("case").showModal();
}

for (const column of columns) {
  column.header = element("th", { scope: "col" }, element("button", { onclick: () => sortBy(column) }, column.name));
  byId("list").tHead.rows[0].append(column.header);
}
for (const flag of ["", "failed", "unscored", "regressed", "improved", ...(variants.length ? ["disagree"] : [])]) {
  const count = flag ? rows.filter((row) => inRow(row, (item) => item.flags.includes(flag))).length : rows.length;
  const button = element("button", { disabled: !count }, `${flag || "all"} ${count.toLocaleString("en")}`);
  button.setAttribute("aria-pressed", !flag);
  button.onclick = () => {
    state.flag = flag;
    for (const each of byId("filters").children) each.setAttribute("aria-pressed", each === button);
    filter();
  };
  byId("filters").append(button);
}
// The cases that explain the verdict come first in the data.
cases.slice(0, Math.min(6, byId("culprits")?.dataset.count ?? 0)).forEach((item, index) => {
  const name = item.id.replace(/^.*?::/, "");
  byId("culprits").append(element("button", { title: item.id, onclick: () => open(cases, index) }, name));
});
const tags = [...new Set(cases.flatMap((item) => item.tags))].sort();
for (const tag of tags) byId("tag").append(element("option", {}, tag));
byId("tag").hidden = !tags.length;
byId("search").oninput = byId("tag").onchange = filter;
byId("more").onclick = () => {
  state.limit += 4 * PAGE;
  draw();
};
byId("previous").onclick = () => state.step(-1);
byId("next").onclick = () => state.step(1);
byId("close").onclick = () => byId("case").close();
byId("case").onclick = (event) => event.target === byId("case") && byId("case").close();
document.onkeydown = (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (byId("case").open && step) state.step(step);
  if (!byId("case").open && event.key === "/" && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").focus();
  }
};
draw();
