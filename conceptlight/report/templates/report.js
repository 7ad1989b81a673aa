"use strict";
// Names reach the page only as text nodes, never as markup.
const data = JSON.parse(document.getElementById("data").textContent);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const rows = all("#class-table tbody tr");
const features = all(".feature");
const LISTED = 8;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Case and accents do not count, and an underscore is a space.
const folded = (text) => text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").toLowerCase().replaceAll("_", " ");
const foldedNames = data.names.map(folded);

function search(box) {
  const words = folded(box.value).split(/\s+/).filter(Boolean);
  const matches = foldedNames.map((name) => words.every((word) => name.includes(word)));
  const tell = (id, items, noun) => {
    byId(id).value = words.length ? `${items.filter((item) => !item.hidden).length} of ${items.length} ${noun}` : "";
  };
  const top = box.getBoundingClientRect().top;
  for (const other of all(".search")) if (other !== box) other.value = box.value;
  rows.forEach((row, label) => (row.hidden = !matches[label]));
  tell("classes-found", rows, "classes");
  for (const feature of features) {
    for (const owner of all("[data-label]", feature)) {
      owner.classList.toggle("found", words.length > 0 && matches[owner.dataset.label]);
    }
    feature.hidden = words.length > 0 && !feature.querySelector(".found");
  }
  if (features.length) tell("features-found", features, "features");
  // Features above the box may have gone, which would move it from under the reader's eyes.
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

function ownedConcepts(first, second) {
  const item = (concept, other) => {
    const feature = data.feature[concept];
    const link = element("a", { className: "chip", href: `#feature-${feature}` }, data.concepts[concept]);
    const sibling = other?.some((each) => data.feature[each] === feature);
    return element("li", {}, link, sibling ? element("small", {}, " The other class has this feature too.") : "");
  };
  const [one, other] = [data.owned[first], data.owned[second]];
  const only = (own, others) => own.filter((each) => !others.includes(each)).map((each) => item(each, others));
  return [
    column(["Only ", nameOf(first)], only(one, other)),
    column(["Both"], one.filter((each) => other.includes(each)).map((each) => item(each))),
    column(["Only ", nameOf(second)], only(other, one)),
  ];
}

const packed = data.kind === "dotcbm" ? { weights: atob(data.weights), table: atob(data.table) } : null;

function weightedConcepts(first, second) {
  const place = (label, concept) => label * data.concepts.length + concept;
  const weight = (at) => ((packed.weights.charCodeAt(at) << 24) >> 24) * data.step;
  const has = (at) => (packed.table.charCodeAt(at >> 3) >> (at & 7)) & 1;
  const leads = data.concepts.map((name, concept) => {
    const [one, other] = [place(first, concept), place(second, concept)];
    const holders = ["neither", "A", "B", "both"][has(one) + 2 * has(other)];
    return { name, holders, lead: weight(one) - weight(other) };
  });
  const longest = leads.reduce((most, each) => Math.max(most, Math.abs(each.lead)), 0);
  const side = (sign) =>
    leads
      .filter((each) => sign * each.lead > 0)
      .sort((one, other) => sign * (other.lead - one.lead))
      .slice(0, LISTED)
      .map(({ name, holders, lead }) => {
        const bar = element("div", { className: "bar" });
        bar.style.width = `${(100 * Math.abs(lead)) / longest}%`;
        const note = element("small", {}, ` by about ${Math.abs(lead).toPrecision(2)}; the table gives it to ${holders}`);
        return element("li", {}, element("bdi", {}, name), note, bar);
      });
  return [column(["Most for ", nameOf(first)], side(1)), column(["Most for ", nameOf(second)], side(-1))];
}

function compare() {
  const [first, second] = [Number(byId("first").value), Number(byId("second").value)];
  const columns = (data.kind === "qpm" ? ownedConcepts : weightedConcepts)(first, second);
  byId("difference").replaceChildren(
    first === second ? "Choose two different classes." : element("div", { className: "columns" }, ...columns),
  );
}

for (const select of [byId("first"), byId("second")]) {
  select.append(...data.names.map((name, label) => new Option(name, label)));
  select.value = select.dataset.start;
  select.addEventListener("change", compare);
}
compare();
for (const box of all(".search")) box.addEventListener("input", () => search(box));
for (const button of all("#class-table th button")) button.addEventListener("click", () => sortBy(button.parentElement));

byId("open-all")?.addEventListener("click", ({ target }) => {
  const open = target.textContent === "Open all";
  for (const feature of features) feature.open = open;
  target.textContent = open ? "Close all" : "Open all";
});

document.addEventListener("click", ({ target }) => {
  const link = target.closest("a");
  if (link?.dataset.pair) {
    [byId("first").value, byId("second").value] = link.dataset.pair.split(" ");
    compare();
  } else if (link?.hash.startsWith("#feature-")) {
    Object.assign(byId(link.hash.slice(1)), { open: true, hidden: false });
  }
});
