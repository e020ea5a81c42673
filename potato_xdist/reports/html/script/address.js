// What the page shows is kept in its address, so that a link gives the same view and Back undoes a step.

const FIELDS = ["key", "show", "tag", "search", "sort", "tagsort", "case"];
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

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  update(Object.fromEntries(FIELDS.map((name) => [name, given.get(name) ?? ""])));
}

// A small step, such as one more letter in the search, gets no entry of its own in the history.
function go(fields, isSmallStep = false) {
  update(fields);
  try {
    history[isSmallStep ? "replaceState" : "pushState"](null, "", addressOf(state));
  } catch {
    // A sandboxed frame has no address to change.
  }
}

// A sort is written "column", or "-column" for falling. A click goes from rising to falling to none.
const nextSort = (sort, column) => (sort === `${column}` ? `-${column}` : sort === `-${column}` ? "" : `${column}`);
const sortColumn = (sort) => sort.replace(/^-/, "");
