// Runs after report.js, whose names it uses.
const LISTED = 8;
const packed = { weights: atob(data.weights), table: atob(data.table) };
const cell = (label, concept) => label * data.concepts.length + concept;
const weight = (at) => ((packed.weights.charCodeAt(at) << 24) >> 24) * data.step;
const has = (at) => (packed.table.charCodeAt(at >> 3) >> (at & 7)) & 1;

function photos(title, examples) {
  const tiles = examples.map(([number, name, frame]) => {
    const photo = element("div", { className: "photo" }, element("img", { src: data.photos[number], alt: name }));
    if (frame) {
      const [left, top, width, height] = frame.map((percent) => `${percent}%`);
      Object.assign(photo.appendChild(element("span", {})).style, { left, top, width, height });
    }
    return element("figure", {}, photo, element("figcaption", {}, element("bdi", {}, name)));
  });
  const none = element("small", {}, "No typical training image does.");
  return [element("h4", {}, title), tiles.length ? element("div", { className: "gallery" }, ...tiles) : none];
}

function showConcept(concept) {
  const { part, title, remedy } = data.places[data.place[concept]];
  const owners = [...data.names.keys()].filter((label) => has(cell(label, concept)));
  const [having, lacking] = data.examples[concept];
  byId("concept").value = concept;
  byId("concept-view").replaceChildren(
    element("p", {}, ...(part ? ["Part: ", element("bdi", {}, part), ". "] : []), `Place: ${title}. `, remedy || "A frame shows it."),
    element("h4", {}, owners.length ? "Classes that have it" : "No class has it as a rule"),
    element("p", { className: "owners" }, ...owners.flatMap((label) => [chip(`#class-${label}`, data.names[label]), " "])),
    ...photos("Training images that have it", having),
    ...photos("Similar ones that lack it", lacking),
  );
  oneTabStop(byId("concept-view").querySelector(".owners"), "a");
}

function weightedConcepts(first, second) {
  const leads = data.concepts.map((name, concept) => {
    const [one, other] = [cell(first, concept), cell(second, concept)];
    const holders = ["neither", data.names[first], data.names[second], "both"][has(one) + 2 * has(other)];
    return { name, concept, holders, lead: weight(one) - weight(other) };
  });
  const longest = leads.reduce((most, each) => Math.max(most, Math.abs(each.lead)), 0);
  const side = (sign) =>
    leads
      .filter((each) => sign * each.lead > 0)
      .sort((one, other) => sign * (other.lead - one.lead))
      .slice(0, LISTED)
      .map(({ name, concept, holders, lead }) => {
        const bar = element("div", { className: "bar" });
        bar.style.width = `${(100 * Math.abs(lead)) / longest}%`;
        const note = element("small", {}, ` by about ${Math.abs(lead).toPrecision(2)}; the table gives it to `, text(holders));
        return element("li", {}, chip(`#concept-${concept}`, name), note, bar);
      });
  return [column(["Most for ", nameOf(first)], side(1)), column(["Most for ", nameOf(second)], side(-1))];
}

byId("concept").append(...data.concepts.map((name, concept) => new Option(name, concept)));
byId("concept").addEventListener("change", ({ target }) => {
  showConcept(Number(target.value));
  remember(`#concept-${target.value}`);
});
oneTabStop(byId("sightings"), "a");
showConcept(Math.max(data.place.findIndex((kind) => !data.places[kind].remedy), 0));
start({
  differences: weightedConcepts,
  state: () => Number(byId("concept").value),
  restore: showConcept,
  follow(kind, number) {
    if (kind !== "concept" || !(number < data.concepts.length)) return null;
    showConcept(number);
    return byId("concepts");
  },
});
