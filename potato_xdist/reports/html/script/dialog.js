// Opens and closes the case view, and steps through the list.

const dialog = byId("case");
const viewing = { row: null, among: rows, isFromList: false, pressed: null, isClosing: false };

function drawCase() {
  viewing.isClosing = false;
  const isNamed = ({ id }) => id === state.case;
  const row = state.case && (rows.find(isNamed) ?? rows.find(({ cases }) => cases.some(isNamed)));
  byId("absent").hidden = !state.case || Boolean(row);
  if (!row) {
    if (!dialog.open) return;
    dialog.close();
    if (viewing.isFromList) focusRow(viewing.row);
    return;
  }
  Object.assign(viewing, { row, among: list.rows.includes(row) ? list.rows : rows });
  const place = viewing.among.indexOf(row);
  byId("case-title").textContent = nameOf(row);
  byId("position").textContent = `${rowUnit} ${number(place + 1)} of ${number(viewing.among.length)}`;
  byId("previous").setAttribute("aria-disabled", place === 0);
  byId("next").setAttribute("aria-disabled", place === viewing.among.length - 1);
  fill(byId("case-body"), rowView(row));
  dialog.classList.toggle("broad", row.cases.length > 1);
  if (!dialog.open) {
    Object.assign(viewing, { isFromList: !byId("worst")?.contains(document.activeElement), pressed: null });
    dialog.showModal();
    byId("case-body").focus();
  }
  if (!dialog.contains(document.activeElement)) byId("case-body").focus();
  byId("case-body").scrollTo(0, 0);
  // Where the variants are stacked, as on a phone, the one that the link names may be far down.
  const linked = dialog.querySelector(".linked");
  if (linked && linked.offsetTop > linked.parentNode.firstChild.offsetTop) linked.scrollIntoView();
}

function step(by) {
  const row = viewing.among[viewing.among.indexOf(viewing.row) + by];
  if (row) go({ case: row.id }, true);
}

// It undoes the step that opened the case, or Back would open it again.
function close() {
  if (viewing.isClosing) return;
  viewing.isClosing = true;
  if (history.state?.opensCase) history.back();
  else go({ case: "" }, true);
}

function startDialog() {
  byId("previous").onclick = () => step(-1);
  byId("next").onclick = () => step(1);
  byId("close").onclick = close;
  dialog.oncancel = (event) => (event.preventDefault(), close());
  dialog.onclose = () => state.case && !dialog.open && close();

  // The second half of a double click on a row lands in here, and so does the end of a drag over the backdrop.
  dialog.onmousedown = (event) => {
    if (event.detail === 1) viewing.pressed = event.target;
    else if (!viewing.pressed) event.preventDefault();
  };
  dialog.addEventListener("click", (event) => {
    if (event.detail > 1 && !viewing.pressed) event.preventDefault(), event.stopPropagation();
    else if (event.target === dialog && viewing.pressed === dialog) close();
  }, true);

  dialog.onkeydown = (event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (by && !hasModifier(event)) event.preventDefault(), step(by);
  };
  watch(["case"], drawCase);
}
