const [search, filter, only, shown] = ["search", "filter", "only", "shown"].map((id) => document.getElementById(id));
const rows = [...document.querySelectorAll("#grid tbody tr")];
const sections = document.querySelectorAll(".subject");
const names = rows.map((row) => row.cells[0].textContent.toLowerCase());

function narrow() {
  const words = filter.value.toLowerCase().split(/\s+/);
  rows.forEach((row, at) => {
    const wanted = words.every((word) => names[at].includes(word)) && (!only.checked || "evidence" in row.dataset);
    row.hidden = sections[at].hidden = !wanted;
  });
  shown.value = `${rows.filter((row) => !row.hidden).length} of ${rows.length} shown`;
}

search.hidden = rows.length < 10;
search.addEventListener("input", narrow);
narrow();

function reveal() {
  const target = document.getElementById(location.hash.slice(1));
  if (target?.tagName === "DETAILS") {
    target.open = true;
    target.scrollIntoView();
    target.querySelector("summary").focus();
  }
}

addEventListener("hashchange", reveal);
reveal();

let folded = [];
addEventListener("beforeprint", () => {
  const unfolds = (each) => !each.closest(".subject") || each.closest("[data-full]");
  folded = [...document.querySelectorAll("details:not([open], .prompt, .list)")].filter(unfolds);
  folded.forEach((each) => (each.open = true));
});
addEventListener("afterprint", () => folded.forEach((each) => (each.open = false)));
