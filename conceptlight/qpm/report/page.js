// Runs after report.js, whose names it uses.
const features = all(".feature");
const cards = all(".card");
const contrasts = new Map(all(".contrast").map((each) => [Number(each.dataset.concept), each]));
const pictured = (concepts) => concepts.map((concept) => contrasts.get(concept).cloneNode(true));

function searchFeatures(matches, words) {
  for (const feature of features) {
    for (const owner of all("[data-label]", feature)) {
      owner.classList.toggle("found", words.length > 0 && matches[owner.dataset.label]);
    }
    feature.hidden = words.length > 0 && !feature.querySelector(".found");
  }
  tell("features-found", features, "features", words);
  for (const card of cards) card.hidden = !matches[card.dataset.label];
  tell("cards-found", cards, "cards", words);
}

function ownedConcepts(first, second) {
  const item = (concept, other) => {
    const feature = data.feature[concept];
    const link = element("a", { className: "chip", href: `#feature-${feature}` }, data.concepts[concept]);
    const sibling = other?.some((each) => data.feature[each] === feature);
    return element("li", {}, link, sibling ? element("small", {}, " The other class has this feature too.") : "");
  };
  const [one, other] = [data.owned[first], data.owned[second]];
  const apart = (own, others) => own.filter((each) => !others.includes(each));
  const only = (own, others) => apart(own, others).map((each) => item(each, others));
  const side = (label, own) => (own.length ? [element("h3", {}, "Only ", nameOf(label), " has"), ...pictured(own)] : []);
  byId("contrasts").replaceChildren(...side(first, apart(one, other)), ...side(second, apart(other, one)));
  return [
    column(["Only ", nameOf(first)], only(one, other)),
    column(["Both"], one.filter((each) => other.includes(each)).map((each) => item(each))),
    column(["Only ", nameOf(second)], only(other, one)),
  ];
}

for (const card of cards) {
  const fold = card.querySelector("details");
  fold.addEventListener("toggle", () => fold.append(...pictured(data.owned[card.dataset.label])), { once: true });
}

byId("open-all").addEventListener("click", ({ target }) => {
  const open = target.textContent === "Open all";
  for (const feature of features) feature.open = open;
  target.textContent = open ? "Close all" : "Open all";
});

document.addEventListener("click", ({ target }) => {
  const hash = target.closest("a")?.hash;
  if (hash?.startsWith("#feature-")) Object.assign(byId(hash.slice(1)), { open: true, hidden: false });
});

start(ownedConcepts, searchFeatures);
