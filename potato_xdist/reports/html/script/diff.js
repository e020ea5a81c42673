// Marks the words that differ between two texts.

const MAX_EDITS = 3000;
const CONTEXT = 120; // characters on each side of a change
// Scripts without spaces are compared by character.
const UNSPACED = "\\p{sc=Han}\\p{sc=Hiragana}\\p{sc=Katakana}\\p{sc=Thai}\\p{sc=Lao}\\p{sc=Khmer}\\p{sc=Myanmar}";
const WORD = new RegExp(`(?:(?![${UNSPACED}])[\\p{L}\\p{N}\\p{M}])+\\s*|[^]\\p{M}*\\s*`, "gu");

// Returns the places of the words that only `a` has, and of those that only `b` has, by Myers' algorithm.
// Returns null if that takes over MAX_EDITS edits.
function edits(a, b) {
  // reach[d][i] is how far into `a` a path gets with d edits, of which i are removals.
  const reach = [];
  const isRemoval = (d, i) => i === d || (i > 0 && reach[d - 1][i - 1] >= reach[d - 1][i]);
  for (let d = 0; d <= MAX_EDITS; d++) {
    reach.push(new Int32Array(d + 1));
    for (let i = 0; i <= d; i++) {
      let x = !d ? 0 : isRemoval(d, i) ? reach[d - 1][i - 1] + 1 : reach[d - 1][i];
      let y = x + d - 2 * i;
      while (x < a.length && y < b.length && a[x] === b[y]) x++, y++;
      reach[d][i] = x;
      if (x < a.length || y < b.length) continue;
      const [removed, added] = [new Set(), new Set()];
      for (; d > 0; d--) {
        if (isRemoval(d, i)) removed.add(reach[d - 1][--i]);
        else added.add(reach[d - 1][i] + d - 1 - 2 * i);
      }
      return [removed, added];
    }
  }
  return null;
}

function marked(words, places, tag, isBrief) {
  const runs = [];
  words.forEach((word, place) => {
    if (runs.at(-1)?.isMarked === places.has(place)) runs.at(-1).text += word;
    else runs.push({ isMarked: places.has(place), text: word });
  });
  return runs.map(({ isMarked, text }) => (isMarked ? element(tag, "", text) : isBrief ? abridged(text) : text));
}

// In a long prompt, the few words that changed would be lost among the rest.
function abridged(text) {
  if (text.length < 3 * CONTEXT) return text;
  const middle = text.slice(CONTEXT, -CONTEXT);
  const button = element("button", "link", ` [${number(middle.length)} characters as before] `);
  button.onclick = () => button.replaceWith(middle);
  return [text.slice(0, CONTEXT), button, text.slice(-CONTEXT)];
}

function diff(before, after, titles, isBrief = false) {
  const [a, b] = [before, after].map((text) => text.match(WORD) ?? []);
  const found = edits(...[a, b].map((words) => words.map((word) => word.trimEnd())));
  const [left, right] = found ? [marked(a, found[0], "del", isBrief), marked(b, found[1], "ins", isBrief)] : [before, after];
  const side = (title, content) => section(title, element("div", "value", prose(content)));
  return [
    element("div", "pair", side(titles[0], left), side(titles[1], right)),
    !found && element("p", "muted", `Nothing is marked, because over ${number(MAX_EDITS)} words differ.`),
  ];
}
