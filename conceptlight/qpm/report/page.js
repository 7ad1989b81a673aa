// Runs after report.js, whose names it uses.
const features = all(".feature");
const cards = all(".card");
const contrasts = new Map(all(".contrast").map((each) => [Number(each.dataset.concept), each]));
const pictured = (concepts) => concepts.map((concept) => contrasts.get(concept).cloneNode(true));
const conceptChip = (concept) => chip(`#feature-${data.feature[concept]}`, data.concepts[concept]);
const tested = { values: atob(data.tested.values), ...data.tested.images };

function searchFeatures({ named, classes, concepts, isSearching }) {
  for (const [concept, contrast] of contrasts) contrast.firstElementChild.classList.toggle("found", concepts[concept]);
  for (const feature of features) {
    for (const owner of all("[data-label]", feature)) owner.classList.toggle("found", isSearching && named[owner.dataset.label]);
    feature.hidden = isSearching && !feature.querySelector(".found");
  }
  tell("features-found", features, "features", isSearching);
  for (const card of cards) card.hidden = !classes[card.dataset.label];
  tell("cards-found", cards, "cards", isSearching);
}

function ownedConcepts(first, second) {
  const item = (concept, others = []) => {
    const sibling = others.some((each) => data.feature[each] === data.feature[concept]);
    const note = sibling && element("small", {}, " The other class has this feature too.");
    const strip = contrasts.get(concept).querySelector(".having img")?.cloneNode();
    return element("li", {}, conceptChip(concept), note, strip && element("div", { className: "glimpse" }, strip));
  };
  const [one, other] = [data.listed[first], data.listed[second]];
  const only = (own, others) => own.filter((each) => !others.includes(each)).map((each) => item(each, others));
  return [
    column(["Only ", nameOf(first)], only(one, other)),
    column(["Both"], one.filter((each) => other.includes(each)).map((each) => item(each))),
    column(["Only ", nameOf(second)], only(other, one)),
  ];
}

// For each feature of the two classes, a dot for each of their test images.
function valuesOnTestImages(...pair) {
  const images = [...tested.labels.keys()].filter((image) => pair.includes(tested.labels[image]));
  const dot = (image, feature) => {
    const side = pair.indexOf(tested.labels[image]);
    const isConfused = tested.predicted[image] === pair[1 - side];
    const made = element("i", { className: `dot side-${side}${isConfused ? " confused" : ""}` });
    made.style.left = `${tested.values.charCodeAt(image * features.length + feature) / 2.55}%`;
    return made;
  };
  const line = (feature) => {
    const owners = pair.filter((label) => data.listed[label].some((each) => data.feature[each] === feature));
    const concept = data.listed[owners[0]].find((each) => data.feature[each] === feature);
    const whose = element("small", {}, " of ", owners.length > 1 ? "both" : nameOf(owners[0]));
    const dots = element("div", { className: "dots" }, ...images.map((image) => dot(image, feature)));
    return element("li", {}, element("span", {}, conceptChip(concept), whose), dots);
  };
  const key = (kind, ...words) => element("span", {}, element("i", { className: `dot ${kind}` }), " ", ...words);
  const keys = [...pair.map((label, side) => key(`side-${side}`, nameOf(label))), key("confused", "taken for the other class")];
  const shown = new Set(pair.flatMap((label) => data.listed[label].map((each) => data.feature[each])));
  const about = "Each dot is a test image. It has the concept if it lies right of the line. A mistake comes of a concept that does not keep the two colours apart.";
  const figure = [element("h3", {}, "What their test images show"), element("p", {}, about), element("p", { className: "keys" }, ...keys)];
  return images.length ? [...figure, element("ul", { className: "values" }, ...[...shown].map(line))] : [];
}

for (const card of cards) {
  const fold = card.querySelector("details");
  fold.addEventListener("toggle", () => fold.append(...pictured(data.listed[card.dataset.label])), { once: true });
}

byId("open-all").addEventListener("click", () => {
  const open = features.some((feature) => !feature.open);
  for (const feature of features) feature.open = open;
});
byId("feature-list").addEventListener("toggle", () => {
  byId("open-all").textContent = features.every((feature) => feature.open) ? "Close all" : "Open all";
}, true);
oneTabStop(document.querySelector(".cards"), "a, summary");
oneTabStop(byId("feature-list"), "summary");

start({
  differences: ownedConcepts,
  pairFigures: valuesOnTestImages,
  search: searchFeatures,
  follow(kind, number) {
    if (kind !== "feature" || !features[number]) return null;
    if (features[number].hidden) search("");
    return features[number];
  },
});
