// What the page shows is kept in its address, so that a link gives the same view and Back undoes a step.

const PICKS = ["variant", "function", "expected", "predicted", "bar", "error", "model"]; // Only links set these.
const LIST_FIELDS = ["key", "show", "tag", ...PICKS, "search", "sort"];
const FIELDS = [...LIST_FIELDS, "tagsort", "case"];
const state = {};
const listeners = [];

const addressOf = (fields) => `#${new URLSearchParams(Object.entries(fields).filter(([, value]) => value))}`;
const keyInView = () => keys.find((key) => key.name === state.key) ?? keys[0];

// Calls `listener` at the start, and whenever one of these fields changes.
const watch = (fields, listener) => listeners.push({ fields, listener });

function update(fields) {
  const changed = FIELDS.filter((name) => name in fields && fields[name] !== state[name]);
  Object.assign(state, fields);
  for (const each of listeners) if (each.fields.some((name) => changed.includes(name))) each.listener();
}

function fieldsOf(address) {
  const given = new URLSearchParams(address.slice(1));
  return Object.fromEntries(FIELDS.map((name) => [name, given.get(name) ?? ""]));
}

const readAddress = () => update(fieldsOf(location.hash));

// A small step, such as one more letter in the search, gets no entry of its own in the history.
function go(fields, isSmallStep = false) {
  const opensCase = Boolean(fields.case) && !state.case;
  update(fields);
  try {
    if (isSmallStep) history.replaceState(history.state, "", addressOf(state));
    else history.pushState({ opensCase }, "", addressOf(state));
  } catch {
    // A sandboxed frame has no address to change.
  }
}

// A sort is written "column", or "-column" for falling. A click goes from rising to falling to none.
const nextSort = (sort, column) => (sort === `${column}` ? `-${column}` : sort === `-${column}` ? "" : `${column}`);
const sortColumn = (sort) => sort.replace(/^-/, "");
