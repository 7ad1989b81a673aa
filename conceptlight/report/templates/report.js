"use strict";
// Names reach the page only as text nodes, never as markup.
const data = JSON.parse(document.getElementById("data").textContent);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const rows = all("#class-table tbody tr");

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Case and accents do not count, and an underscore is a space.
const folded = (text) => text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").toLowerCase().replaceAll("_", " ");
const foldedNames = data.names.map(folded);

function tell(id, items, noun, words) {
  byId(id).value = words.length ? `${items.filter((item) => !item.hidden).length} of ${items.length} ${noun}` : "";
}

function search(box, searchSections) {
  const words = folded(box.value).split(/\s+/).filter(Boolean);
  const matches = foldedNames.map((name) => words.every((word) => name.includes(word)));
  const top = box.getBoundingClientRect().top;
  for (const other of all(".search")) if (other !== box) other.value = box.value;
  rows.forEach((row, label) => (row.hidden = !matches[label]));
  tell("classes-found", rows, "classes", words);
  searchSections(matches, words);
  // Items above the box may have gone, which would move it from under the reader's eyes.
  window.scrollBy(0, box.getBoundingClientRect().top - top);
}

function sortBy(heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  const value = (row) => Number(row.cells[heading.cellIndex].dataset.value);
  const untested = (row) => Number(Number.isNaN(value(row)));
  for (const each of all("#class-table [aria-sort]")) each.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const sorted = [...rows].sort((one, other) => untested(one) - untested(other) || sign * (value(one) - value(other)));
  byId("class-table").tBodies[0].append(...sorted);
}

function column(title, items) {
  const list = items.length ? items : [element("li", {}, element("small", {}, "None"))];
  return element("div", {}, element("h4", {}, ...title), element("ul", {}, ...list));
}

const nameOf = (label) => element("bdi", {}, data.names[label]);

// The method's script calls this. `differences(first, second)` gives the columns that tell two classes apart.
// `searchSections(matches, words)` narrows the method's own sections to the classes that a search has matched.
function start(differences, searchSections = () => {}) {
  function compare() {
    const [first, second] = [Number(byId("first").value), Number(byId("second").value)];
    const columns = element("div", { className: "columns" }, ...differences(first, second));
    byId("difference").replaceChildren(first === second ? "Choose two different classes." : columns);
  }

  for (const select of [byId("first"), byId("second")]) {
    select.append(...data.names.map((name, label) => new Option(name, label)));
    select.value = select.dataset.start;
    select.addEventListener("change", compare);
  }
  compare();
  for (const box of all(".search")) box.addEventListener("input", () => search(box, searchSections));
  for (const button of all("#class-table th button")) {
    button.addEventListener("click", () => sortBy(button.parentElement));
  }
  document.addEventListener("click", ({ target }) => {
    const pair = target.closest("a")?.dataset.pair;
    if (pair) {
      [byId("first").value, byId("second").value] = pair.split(" ");
      compare();
    }
  });
}
