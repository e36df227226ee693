
// Sorting the tables, and filtering the scores.

const collator = new Intl.Collator("en", { numeric: true });

function sorted(rows, header, sign) {
  const isWords = header.classList.contains("words");
  const keyed = rows.map((row) => {
    const { textContent: text, dataset } = row.cells[header.cellIndex];
    return { row, text, value: parseFloat(dataset.value) };
  });
  keyed.sort((a, b) =>
    isWords
      ? sign * collator.compare(a.text, b.text)
      : isNaN(a.value) - isNaN(b.value) || sign * (a.value - b.value) || 0,
  );
  return keyed.map(({ row }) => row);
}

for (const table of all("table[data-name]")) {
  const [key, headers, rows] = [`sort.${table.dataset.name}`, all("th", table), all("tbody tr", table)];
  let order = 0; // the column's number from 1, negative when descending
  headers.forEach((header, place) =>
    header.addEventListener("click", () => {
      const first = header.classList.contains("words") ? place + 1 : -place - 1;
      choose({ [key]: order === first ? -first : first }, table);
    }),
  );
  views.push(() => {
    const wanted = Number(state().get(key)) || 0;
    if (wanted === order) return;
    order = wanted;
    const header = headers[Math.abs(order) - 1];
    for (const other of headers) other.removeAttribute("aria-sort");
    header?.setAttribute("aria-sort", order > 0 ? "ascending" : "descending");
    for (const row of header ? sorted(rows, header, Math.sign(order)) : rows) table.tBodies[0].append(row);
  });
  // Each column of labels stays in view beside the last, as far as that leaves room for the numbers.
  new ResizeObserver(() => {
    let left = 0;
    all("th.words", table).forEach((header, place) => {
      const stays = left + header.offsetWidth < 0.7 * table.parentNode.clientWidth;
      if (place) table.style.setProperty(`--left${place + 1}`, stays ? `${left}px` : "auto");
      left += header.offsetWidth;
    });
  }).observe(table);
}

views.push(() => {
  const [model, dataset, type] = ["model", "dataset", "type"].map(chosen);
  const rows = all("#scores tbody tr");
  for (const row of rows) {
    const keys = row.dataset;
    row.hidden = !((model ? keys.model === model : "all" in keys) && keys.dataset === dataset && keys.type === type);
  }
  for (const note of all("#scores .empty")) note.hidden = rows.some((row) => !row.hidden);
});
