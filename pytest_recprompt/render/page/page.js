"use strict";
// Users' and models' text enters the page only as text nodes.

const PAGE_SIZE = 10;
const ENDINGS = {
  length: "The reply was cut off at the token limit.",
  context_overflow: "The request was too long for the model.",
  content_filter: "The provider refused the request.",
};
const { texts, examples, leftOut } = JSON.parse(document.getElementById("data").textContent);
const chosen = { prompt: "", model: "", dataset: "", type: "", why: "" };
const all = (selector) => [...document.querySelectorAll(selector)];
// What has no model, as a ranker has none, belongs beside every model.
const onModel = (model) => !chosen.model || !model || model === chosen.model;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function sortBy(header) {
  const isWords = header.classList.contains("words");
  const before = header.getAttribute("aria-sort");
  const ascending = before ? before === "descending" : isWords;
  for (const other of header.parentNode.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", ascending ? "ascending" : "descending");
  const body = header.closest("table").tBodies[0];
  const keyed = [...body.rows].map((row) => {
    const { textContent: text, dataset } = row.cells[header.cellIndex];
    return { row, text, value: parseFloat(dataset.value ?? text.replaceAll(",", "")) };
  });
  const sign = ascending ? 1 : -1;
  const collator = new Intl.Collator("en", { numeric: true });
  keyed.sort((a, b) =>
    isWords
      ? sign * collator.compare(a.text, b.text)
      : isNaN(a.value) - isNaN(b.value) || sign * (a.value - b.value) || 0,
  );
  for (const { row } of keyed) body.append(row);
}

function drawSide(example, side) {
  const ranked = side.ranked ?? side.size;
  const places = side.places.map(([place, number, title, grade]) => {
    const item = Object.assign(element("li", place <= ranked ? "" : "fallback"), { value: place });
    item.append(element("code", "", `#${number}`), " ", texts[title]);
    if (grade) {
      item.classList.add("relevant");
      item.append(" ", element("span", "badge good", side.single && grade === 1 ? "positive" : `grade ${grade}`));
    }
    return item;
  });
  const notes = [];
  if (side.rank) notes.push(`The ${side.single ? "positive" : "first relevant item"} is in place ${side.rank}.`);
  if (side.missing) notes.push(`Relevant items that were not candidates: ${side.missing}.`);
  if (ranked < side.size) {
    const order = example.givenOrder ? "the fallback's" : "random";
    notes.push(ranked ? `After place ${ranked} the order is ${order}.` : `Nothing was ranked, so the order is ${order}.`);
  }
  if (places.length < side.size) notes.push(`Of ${side.size} candidates, the top and the relevant ones are listed.`);
  if (Object.hasOwn(ENDINGS, side.ended)) notes.push(ENDINGS[side.ended]);
  const turns = side.turns.map(([role, text]) =>
    element("div", texts[role] === "assistant" ? "turn reply" : "turn", element("b", "", texts[role]), element("pre", "", texts[text])),
  );
  return element(
    "div",
    "side",
    element("h3", "", texts[side.name]),
    element("p", "small", notes.join(" ")),
    element("ol", "", ...places),
    element("div", "", ...turns),
  );
}

function drawExample(example, open) {
  const [own, baseline] = example.sides;
  const figure = (side) => (example.metric ? side.score.toFixed(3) : side.rank);
  const result = `${example.metric ?? "place"} ${figure(own)}` + (baseline ? `, against the baseline's ${figure(baseline)}` : "");
  const gain = !baseline ? 0 : example.metric ? own.score - baseline.score : baseline.rank - own.rank;
  const tone = example.why === "failure" || !gain ? "unsure" : gain > 0 ? "good" : "bad";
  const summary = element(
    "summary",
    "",
    element("span", `badge ${tone}`, example.why),
    element("span", "", `${texts[own.name]}: ${result} `, element("code", "", example.user)),
  );
  const sides = element("div", "pair", ...example.sides.map((side) => drawSide(example, side)));
  return Object.assign(element("details", "", summary, sides), { open });
}

function showExamples(from) {
  const list = document.getElementById("examples");
  if (!list) return;
  const keys = ["prompt", "dataset", "type", "why"].filter((key) => chosen[key]);
  const found = examples.filter((one) => onModel(one.model) && keys.every((key) => one[key] === chosen[key]));
  if (!from) list.replaceChildren();
  list.append(...found.slice(from, from + PAGE_SIZE).map((one, place) => drawExample(one, from + place === 0)));
  list.hidden = !found.length;
  const more = document.getElementById("more");
  more.hidden = list.children.length === found.length;
  more.onclick = () => showExamples(list.children.length);
  document.getElementById("tally").textContent =
    (found.length ? `Showing ${list.children.length} of ${found.length}.` : "None were sampled for this choice.") +
    (leftOut ? ` To keep this page small, ${leftOut} more are only in run.json.` : "");
}

function applyFilters() {
  for (const select of all("select")) select.value = chosen[select.dataset.filter];
  const rows = all("#scores tbody tr");
  for (const row of rows) {
    const { model, dataset, type } = row.dataset;
    row.hidden = !onModel(model) || dataset !== chosen.dataset || type !== chosen.type;
  }
  for (const note of all("#scores .empty")) note.hidden = rows.some((row) => !row.hidden);
  for (const table of all("#tables details")) table.hidden = !onModel(table.dataset.model);
  showExamples(0);
}

for (const header of all("thead th")) header.addEventListener("click", () => sortBy(header));
for (const select of all("select")) {
  select.autocomplete = "off"; // or a reload would restore the choice, and not the rows
  select.addEventListener("change", () => {
    chosen[select.dataset.filter] = select.value;
    applyFilters();
  });
}
applyFilters();
