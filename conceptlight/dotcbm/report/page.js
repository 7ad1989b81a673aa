// Runs after report.js, whose names it uses.
const LISTED = 8;
const packed = { weights: atob(data.weights), table: atob(data.table) };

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

start(weightedConcepts);
