// Lets the reader sort the table of tags.

function startTags() {
  if (!byId("tags")) return;
  const [headers, lines] = [[...byId("tags").tHead.rows[0].cells], [...byId("tags").tBodies[0].rows]];
  headers.forEach((header, place) => {
    header.firstChild.onclick = () => go({ tagsort: nextSort(state.tagsort, place) });
  });
  watch(["tagsort"], () => {
    const column = headers.findIndex((_, place) => `${place}` === sortColumn(state.tagsort));
    const isDescending = state.tagsort[0] === "-";
    const valueOf = ({ cells }) =>
      column ? cells[column]?.dataset.value && Number(cells[column].dataset.value) : cells[0].textContent;
    headers.forEach((header, place) => markSorted(header, place === column, isDescending));
    fill(byId("tags").tBodies[0], sorted(lines, valueOf, isDescending));
  });
}
