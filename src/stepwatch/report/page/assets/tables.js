function sortBy(heading) {
  const table = heading.closest("table");
  const rows = [...table.tBodies[0].rows];
  const cell = (row) => row.cells[heading.cellIndex];
  const isNumber = rows.every((row) => "value" in cell(row).dataset);
  const before = heading.getAttribute("aria-sort");
  const descends = before ? before === "ascending" : isNumber;
  const compare = isNumber
    ? (a, b) => cell(a).dataset.value - cell(b).dataset.value
    : (a, b) => cell(a).textContent.localeCompare(cell(b).textContent, "en", { numeric: true });
  table.tBodies[0].append(...rows.sort((a, b) => (descends ? -1 : 1) * compare(a, b)));
  table.querySelectorAll("th").forEach((each) => each.removeAttribute("aria-sort"));
  heading.setAttribute("aria-sort", descends ? "descending" : "ascending");
}

for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => sortBy(heading));
}
