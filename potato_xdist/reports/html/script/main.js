// Starts the page.

// The summary quotes a conversation or a mapping as JSON, which is hard to read at a glance.
function quoteExamples() {
  for (const example of document.querySelectorAll("#worst article")) {
    const fields = fieldsOf(example.querySelector("a").hash);
    const item = allCases.find(({ id }) => id === fields.case);
    if (!item) continue;
    const [trial] = worstFirst(item.trials, keys.find(({ name }) => name === fields.key));
    const values = { Input: item.inputs, Output: trial.outputs, Before: item.baseline };
    for (const quote of example.querySelectorAll("dd")) {
      const value = values[quote.dataset.quote];
      if (isCompound(value)) quote.textContent = gist(value, quote.dataset.quote === "Input" ? "user" : "assistant");
    }
    // The summary holds no text of a step, so what stands in for the input and the output is added here.
    const quoted = (label, value) => [element("dt", "", label), element("dd", { className: "clamped", dir: "auto" }, value)];
    const asked = questionOf(trial) ?? (item.parameters && outline(item.parameters));
    const standIns = [asked && quoted("Input", asked), answerOf(trial) && quoted("Last model answer", answerOf(trial))];
    example.querySelector("dl").prepend(...present(standIns));
    const first = compareSteps(item, trial)?.first;
    if (first) example.querySelector("dl").append(...quoted("Differs first", placeOf(first)));
    const compared = trial.compared?.map((part, place) => (place === 1 ? part : JSON.stringify(part)));
    if (compared) example.querySelector("dl").append(...quoted("Values", compared.join(" ")));
  }
}

function goToCases() {
  byId("cases").scrollIntoView();
  byId("cases").focus({ preventScroll: true });
}

function showWhatIsLinked() {
  if (!state.case && LIST_FIELDS.some((name) => state[name])) goToCases();
}

startFilters();
startList();
startDialog();
startTags();
readAddress();
quoteExamples();
showWhatIsLinked();
addEventListener("hashchange", () => {
  const shown = LIST_FIELDS.map((name) => state[name]);
  readAddress();
  // To close a case changes the address too, and should move nothing.
  if (LIST_FIELDS.some((name, place) => state[name] !== shown[place])) showWhatIsLinked();
});
byId("to-cases").onclick = goToCases;

// Every figure is a link, whose fields pick its cases.
document.onclick = (event) => {
  const link = event.target.closest("a");
  if (!link || hasModifier(event)) return;
  event.preventDefault();
  go({ ...fieldsOf(link.hash), tagsort: state.tagsort });
  if (!state.case) goToCases();
};
document.onkeydown = (event) => {
  if (event.key === "/" && !dialog.open && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").focus();
  }
};
