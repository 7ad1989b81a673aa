// The parts, the concepts and the classes as pictures, each with its name and, but for a class, its ban.
const MOST_CHIPS = 12;
const liveChip = (href, words) => element("a", { className: "chip", href }, liveText(words));

function someChips(items, chipOf) {
  const rest = items.length > MOST_CHIPS && button(`${items.length - MOST_CHIPS} more`, () => rest.replaceWith(...items.slice(MOST_CHIPS).flatMap((each) => [chipOf(each), " "])));
  return [...items.slice(0, MOST_CHIPS).flatMap((each) => [chipOf(each), " "]), rest];
}

function exampleTile(concept, side, place) {
  const label = model.concepts[concept][side][place];
  const source = (view) => address(`/pictures/${side}`, { model: model.id, concept, place, view });
  const larger = [[source("whole"), state.titles.classes[label]], [source("crop"), "The place, enlarged"]];
  const picture = tile(source("small"), state.titles.classes[label], larger.slice(0, model.concepts[concept].place?.remedy ? 1 : 2));
  return element("figure", {}, picture, element("figcaption", {}, className(label)));
}

const tiles = (items) => element("div", { className: "tiles" }, ...items);

function thing(kind, { key }, title, note, ...content) {
  const noun = { parts: "part", concepts: "concept", classes: "class" }[kind];
  const id = state.model;
  const name = element("input", { placeholder: `Name this ${noun}`, ariaLabel: `Name of ${noun} ${key}`, maxLength: 200 });
  name.addEventListener("change", () => edit(`${noun}_names`, key, name.value, id));
  live(name, () => document.activeElement === name || (name.value = Object.hasOwn(state.names[kind], key) ? state.names[kind][key] : ""));
  const isBanned = () => Boolean(state.banned[kind]?.includes(key));
  const ban = (on) => edit(`banned_${kind}`, key, on, id);
  const controls = element("div", { className: "row" }, name, kind !== "classes" && toggle(["Ban", "Banned"], isBanned, ban));
  const card = element("article", { className: "thing" }, element("h3", {}, liveText(title), " ", element("small", {}, note)), controls, ...content);
  return live(card, () => card.classList.toggle("is-banned", isBanned()));
}

const conceptChip = (concept) => liveChip(`#concepts/${concept}`, () => state.titles.concepts[concept]);
const conceptsOf = (test) => [...model.concepts.keys()].filter((concept) => test(model.concepts[concept]));

function partCard(index) {
  const part = model.parts[index];
  const own = conceptsOf((each) => each.part === part.number);
  const classes = new Set(own.flatMap((concept) => model.concepts[concept].classes));
  const pictures = tiles(part.pictures.map(([concept, place]) => exampleTile(concept, "having", place)));
  const note = `${counted(own.length, "concept")} of ${counted(classes.size, "class")}`;
  return thing("parts", part, () => state.titles.parts[part.number], note, pictures, element("p", {}, ...someChips(own, conceptChip)));
}

function conceptCard(index) {
  const concept = model.concepts[index];
  const side = (name, title) =>
    element("div", {}, element("small", {}, title), tiles(concept[name].map((_, place) => exampleTile(index, name, place))));
  const sides = element("div", { className: "sides" }, side("having", concept.having.length ? "Have it" : "No typical training image has it."), side("lacking", concept.lacking.length ? "Lack it" : ""));
  const owners = someChips(concept.classes, (label) => liveChip(`#classes/${label}`, () => state.titles.classes[label]));
  const note = concept.place ? `place: ${concept.place.title}` : `concept ${concept.key}`;
  const marking = element("a", { href: "#mark" }, "Mark its part, to see where it is read.");
  const remedy = concept.place?.remedy && element("p", {}, element("small", {}, concept.part === null ? concept.place.remedy : marking));
  const card = thing("concepts", concept, () => state.titles.concepts[index], note, sides, remedy, element("p", {}, element("small", {}, "Classes: "), ...owners));
  const part = model.parts.find((each) => each.number === concept.part);
  const banned = element("p", {}, element("strong", {}, "Its part is banned."));
  card.append(live(banned, () => (banned.hidden = !state.banned.parts.includes(part?.key))));
  return card;
}

function classCard(label) {
  const own = model.classes[label];
  const chips = someChips(conceptsOf((each) => each.classes.includes(label)), conceptChip);
  const concepts = element("p", {}, element("small", {}, "Concepts: "), ...chips);
  return thing("classes", own, () => state.titles.classes[label], counted(own.count, "training image"), tiles(own.images.map(imageTile)), concepts);
}

// `only` is the number of one thing to show by itself.
function browse(kind, cardOf, about, only) {
  const things = model[kind];
  if (things[only]) return [element("div", { className: "things" }, cardOf(Number(only))), element("a", { href: `#${kind}` }, `All ${kind}`)];
  const results = element("div", {});
  const found = element("output", {});
  const box = element("input", { type: "search", placeholder: `Search the ${kind}`, ariaLabel: `Search the ${kind}`, value: history.state?.query ?? "" });
  function search() {
    const test = matcher(box.value);
    const titleOf = (index) => state.titles[kind][things[index].number ?? index];
    const shown = [...things.keys()].filter((index) => !test || test(folded(`${titleOf(index)} ${things[index].key}`)));
    const isExact = (index) => Number(folded(titleOf(index)).includes(folded(box.value.trim())));
    shown.sort((one, other) => isExact(other) - isExact(one));
    found.value = test ? `${shown.length} of ${things.length}` : "";
    const cards = (start, count) => shown.slice(start, start + count).map(cardOf);
    results.replaceChildren(...inPages(element("div", { className: "things" }), shown.length, cards));
    history.replaceState({ query: box.value }, "");
  }
  box.addEventListener("input", search);
  search();
  const starred = kind === "concepts" && state.titles.concepts.some((title) => title.endsWith("*")) && " Names with a * are model-labelled.";
  return [element("p", {}, about, starred), element("p", { className: "controls" }, box, found), results];
}

const partsView = (only) =>
  browse("parts", partCard, "Name a part, and its concepts follow. Ban one that is no part of the object, such as a label or the ground. A click enlarges a picture.", only);
const conceptsView = (only) =>
  browse("concepts", conceptCard, "A concept is what the pictures that have it share, and the others lack. Ban one that lies on the wrong thing.", only);
const classesView = (only) => browse("classes", classCard, "A name is what people are shown. Programs still get the class as your data calls it.", only);
