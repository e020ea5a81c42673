// Starts the page.

startFilters();
startList();
startDialog();
startTags();
readAddress();
addEventListener("hashchange", readAddress);

if (!state.case && (state.show || state.tag || state.search || state.sort)) byId("cases").scrollIntoView();
byId("to-cases").onclick = () => byId("cases").scrollIntoView();
document.onkeydown = (event) => {
  if (event.key === "/" && !dialog.open && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").focus();
  }
};
