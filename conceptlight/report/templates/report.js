// Runs after components.js, whose names it uses.
const data = JSON.parse(byId("data").textContent);
const rows = all("#class-table tbody tr");
const foldedNames = data.names.map(folded);
const foldedConcepts = data.concepts.map((name) => folded(name.replace(/\*$/, "")));
const nameOf = (label) => text(data.names[label]);
const chosenPair = () => [Number(byId("first").value), Number(byId("second").value)];
let own; // The method's part of the page: see `start`.

function tell(id, items, noun, isSearching) {
  byId(id).value = isSearching ? `${items.filter((item) => !item.hidden).length} of ${items.length} ${noun}` : "";
}

// A class is found by its name or by the number of one of its concepts. If no class has that name, by a concept's.
function search(query) {
  const test = matcher(query);
  const tag = query.trim().toLowerCase().replace(/^(concept|feature)\s*/, "");
  const named = foldedNames.map((name) => !test || test(name));
  const byName = !named.includes(true) && !data.tags?.includes(tag);
  const concepts = foldedConcepts.map((name, concept) => (byName ? test(name) : data.tags?.[concept] === tag));
  const classes = named.map((is, label) => is || data.listed[label].some((concept) => concepts[concept]));
  for (const box of all(".search")) if (box.value !== query) box.value = query;
  rows.forEach((row, label) => (row.hidden = !classes[label]));
  tell("classes-found", rows, "classes", test);
  own.search?.({ named, classes, concepts, isSearching: Boolean(test) });
}

function sortBy(column, sign) {
  const value = (row) => Number(row.cells[column].dataset.value);
  const untested = (row) => Number(Number.isNaN(value(row)));
  for (const each of all("#class-table [aria-sort]")) each.removeAttribute("aria-sort");
  all("#class-table thead th")[column].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const sorted = [...rows].sort((one, other) => untested(one) - untested(other) || sign * (value(one) - value(other)));
  byId("class-table").tBodies[0].append(...sorted);
}

function sorting() {
  const heading = document.querySelector("#class-table [aria-sort]");
  return [heading.cellIndex, heading.getAttribute("aria-sort") === "ascending" ? 1 : -1];
}

function column(title, items) {
  const list = items.length ? items : [element("li", {}, element("small", {}, "None"))];
  return element("div", {}, element("h4", {}, ...title), element("ul", {}, ...list));
}

function compare([first, second]) {
  [byId("first").value, byId("second").value] = [first, second];
  const taken = (one, other) => counted(data.mistakes[`${one} ${other}`] ?? 0, "test image");
  const told = [taken(first, second), " of ", nameOf(first), " taken for ", nameOf(second), `, and ${taken(second, first)} the other way.`];
  const columns = () => element("div", { className: "columns" }, ...own.differences(first, second));
  const content = first === second ? ["Choose two different classes."] : [element("p", {}, ...told), columns()];
  byId("difference").replaceChildren(...content);
  byId("pair-figures").replaceChildren(...(first === second ? [] : (own.pairFigures?.(first, second) ?? [])));
}

// Each entry of the history holds all that the reader sees, so that Back and a reload return to it.
function remember(hash = location.hash) {
  const state = {
    query: document.querySelector(".search").value,
    pair: chosenPair(),
    sorting: sorting(),
    open: all("details[id][open]").map((each) => each.id),
    scrolled: all(".tall").map((each) => each.scrollTop),
    own: own.state?.(),
    top: scrollY,
  };
  history.replaceState(state, "", hash || undefined);
}

function restore(state) {
  search(state.query);
  compare(state.pair);
  sortBy(...state.sorting);
  for (const each of all("details[id]")) each.open = state.open.includes(each.id);
  own.restore?.(state.own);
  all(".tall").forEach((each, place) => (each.scrollTop = state.scrolled[place]));
  scrollTo(0, state.top);
}

// #class-3 goes to a class's row, and #compare-3-7 to a pair. A method adds its own, such as #feature-15.
function follow() {
  const [, kind, ...numbers] = (location.hash.match(/^#([a-z]+)-(\d+)(?:-(\d+))?$/) ?? []).filter(Boolean);
  const [one, other] = numbers.map(Number);
  for (const row of rows) row.classList.remove("found");
  if (kind === "compare" && rows[one] && rows[other]) {
    compare([one, other]);
    byId("compare").scrollIntoView();
  } else if (kind === "class" && rows[one]) {
    if (rows[one].hidden) search("");
    rows[one].classList.add("found");
    rows[one].cells[0].firstChild.scrollIntoView({ block: "center" });
  } else {
    const target = own.follow?.(kind, one) ?? byId(location.hash.slice(1));
    if (target?.matches("details")) target.open = true;
    target?.scrollIntoView();
  }
  remember();
}

function showReview() {
  for (const [kind, listed] of Object.entries(data.review)) {
    const item = (row) => reviewed(row, kind, row.pictures.map((source) => tile(source, row.name)));
    byId(`review-${kind}`)?.append(...listed.map(item));
  }
}

// The method's script calls this. Of what it passes, only the first is required:
//   differences(first, second): the columns that tell two classes apart. pairFigures(first, second): what follows them.
//   search({named, classes, concepts, isSearching}): narrows its own sections to what a search has found.
//   follow(kind, number): shows #kind-number, and gives the element to scroll to.
//   state() and restore(state): what it keeps in the history.
function start(method) {
  own = method;
  history.scrollRestoration = "manual";
  showReview();
  for (const select of [byId("first"), byId("second")]) {
    select.append(...data.names.map((name, label) => new Option(name, label)));
    select.addEventListener("change", () => {
      compare(chosenPair());
      remember(`#compare-${chosenPair().join("-")}`);
    });
  }
  for (const box of all(".search")) {
    box.addEventListener("input", () => {
      const top = box.getBoundingClientRect().top;
      search(box.value);
      // Items above the box may have gone, which would move it from under the reader's eyes.
      scrollBy(0, box.getBoundingClientRect().top - top);
    });
  }
  for (const { parentElement: heading } of all("#class-table th button")) {
    const sign = () => (heading.getAttribute("aria-sort") === "ascending" ? -1 : 1);
    heading.firstChild.addEventListener("click", () => sortBy(heading.cellIndex, sign()));
  }
  oneTabStop(byId("class-table").parentElement, "tbody a");
  for (const list of all("#review ol")) oneTabStop(list, ".tile");

  let waiting;
  for (const type of ["scroll", "input", "toggle", "click"]) {
    const later = () => (clearTimeout(waiting), (waiting = setTimeout(remember, 300)));
    document.addEventListener(type, later, { capture: true, passive: true });
  }
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#']");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    remember();
    history.pushState(null, "", link.hash);
    follow();
  });
  const arrive = () => (clearTimeout(waiting), history.state ? restore(history.state) : follow());
  addEventListener("popstate", arrive);
  addEventListener("pagehide", () => remember());
  compare(data.pair);
  arrive();
}
