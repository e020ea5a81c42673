// Builds elements. Users' text only ever enters the page as a text node.

const byId = (id) => document.getElementById(id);
const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

// `properties` may be just the class. Children that are null, false or empty are left out.
function element(tag, properties, ...children) {
  const node = document.createElement(tag);
  Object.assign(node, typeof properties === "string" ? properties && { className: properties } : properties);
  for (const child of present(children)) node.append(child);
  return node;
}

const hasModifier = (event) => event.altKey || event.ctrlKey || event.metaKey || event.shiftKey;
const fill = (node, ...children) => node.replaceChildren(...present(children));
const muted = (...children) => element("span", "muted", children);
const pill = (text, kind = text) => element("span", `pill ${kind}`, text);
const section = (title, ...content) => element("section", "", element("h3", "", title), content);

function table(header, rows) {
  const head = element("tr", "", header.map((name) => element("th", { scope: "col" }, name)));
  const body = rows.map((row) => element("tr", "", row.map((cell) => element("td", "", cell))));
  return element("div", "scroll", element("table", "", element("thead", "", head), element("tbody", "", body)));
}

// The content is made only once the element is opened.
function fold(summary, content, isOpen = false) {
  const node = element("details", { open: isOpen }, element("summary", "", summary));
  const complete = () => node.open && node.children.length === 1 && node.append(element("div", "folded", content()));
  node.ontoggle = complete;
  complete();
  return node;
}

// This order puts case 100 after case 99.
const byText = new Intl.Collator("en", { numeric: true }).compare;

// Items without a value come last, in either direction.
function sorted(items, valueOf, isDescending) {
  const sign = isDescending ? -1 : 1;
  const order = (a, b) => (typeof a === "string" ? byText(a, b) : a - b || 0);
  const compare = ([a], [b]) => (a === undefined) - (b === undefined) || sign * order(a, b);
  return items.map((item) => [valueOf(item), item]).sort(compare).map(([, item]) => item);
}

function markSorted(header, isSorted, isDescending) {
  if (isSorted) header.setAttribute("aria-sort", isDescending ? "descending" : "ascending");
  else header.removeAttribute("aria-sort");
}
