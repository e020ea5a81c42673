// Shows any logged value as text, or as a tree that folds.

const OPEN_DEPTH = 3;
const OPEN_ITEMS = 40;

const isCompound = (value) => typeof value === "object" && value !== null;
const isMapping = (value) => isCompound(value) && !Array.isArray(value);
const isLeaf = (value) => !isCompound(value) || !Object.keys(value).length;
const leafText = (value) => (typeof value === "string" ? value : JSON.stringify(value ?? null));

// Tools' arguments and results are mostly JSON inside a text. A browser would round a long integer.
function decoded(value) {
  if (typeof value !== "string" || !/^\s*[[{]/.test(value) || /(?<![\d.])\d{16}/.test(value)) return value;
  try {
    return JSON.parse(value);
  } catch {
    return value;
  }
}

// Returns the texts and numbers in a value, without the names of its fields.
function leaves(value, found = []) {
  const inner = decoded(value);
  if (isCompound(inner)) for (const item of Object.values(inner)) leaves(item, found);
  else if (inner !== undefined && inner !== null) found.push(String(inner));
  return found;
}

// Writes a value as indented lines, without JSON's escapes.
function outline(value, indent = "") {
  if (isLeaf(value)) return leafText(value).replaceAll("\n", `\n${indent}`);
  const line = ([name, item]) => {
    const start = Array.isArray(value) ? "- " : isLeaf(item) ? `${name}: ` : `${name}:\n${indent}  `;
    return start + outline(item, `${indent}  `);
  };
  return Object.entries(value).map(line).join(`\n${indent}`);
}

const prose = (...content) => element("div", { className: "text", dir: "auto" }, content);

// `special` may give its own view of any part, as for a conversation.
function tree(value, special = () => null, depth = 0) {
  if (isLeaf(value)) return prose(value === "" ? muted("(empty)") : leafText(value));
  return special(value) ?? element("div", "tree", Object.entries(value).map(branch));

  function branch([name, item]) {
    const label = element("span", "name", name);
    if (isLeaf(item)) return element("div", "leaf", label, tree(item));
    const size = Object.keys(item).length;
    const summary = [label, " ", muted(counted(size, Array.isArray(item) ? "item" : "field"))];
    return fold(summary, () => tree(item, special, depth + 1), depth < OPEN_DEPTH && size <= OPEN_ITEMS);
  }
}
