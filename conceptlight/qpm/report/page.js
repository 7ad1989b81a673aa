// Runs after report.js, whose names it uses.
const features = all(".feature");

function searchFeatures(matches, words) {
  for (const feature of features) {
    for (const owner of all("[data-label]", feature)) {
      owner.classList.toggle("found", words.length > 0 && matches[owner.dataset.label]);
    }
    feature.hidden = words.length > 0 && !feature.querySelector(".found");
  }
  tell("features-found", features, "features", words);
}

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
