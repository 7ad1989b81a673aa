// The review's lists. A training image can be relabelled or excluded, and a test image only looked at.
function corrections(row) {
  const keyOf = (label) => model.classes[label].key;
  const label = () => (entry("relabel", row.name)?.is_applied === false ? entry("relabel", row.name).value : keyOf(row.label));
  const relabel = (key) => edit("relabel", row.name, key);
  const isExcluded = () => Boolean(entry("exclude", row.name));
  const suggestion = state.titles.classes[row.predicted];
  const accept = row.predicted !== row.label &&
    toggle([`Relabel as ${suggestion}`, `Relabelled as ${suggestion}`], () => label() === keyOf(row.predicted), (on) => relabel(keyOf(on ? row.predicted : row.label)));
  if (accept) accept.classList.add("long");
  // A thousand options in each row would make the page slow, so they come when the list is first used.
  const any = element("select", { ariaLabel: `Class of ${row.name}`, onchange: () => relabel(any.value) });
  const options = (labels) => labels.map((each) => new Option(state.titles.classes[each], keyOf(each), false, keyOf(each) === label()));
  const fill = () => any.length < model.classes.length && any.replaceChildren(...options([...model.classes.keys()]));
  for (const type of ["pointerdown", "focus"]) any.addEventListener(type, fill);
  live(any, () => (any.length > 1 ? (any.value = label()) : any.replaceChildren(...options([...model.classes.keys()].filter((each) => keyOf(each) === label())))));
  return [isExcluded, element("div", { className: "row" }, accept, toggle(["Exclude", "Excluded"], isExcluded, (on) => edit("exclude", row.name, on || null)), any)];
}

function reviewRow(row, kind) {
  const [isExcluded, controls] = kind === "mistakes" ? [() => false] : corrections(row);
  const item = reviewed({ ...row, label: state.titles.classes[row.label] }, kind, [row.name, ...row.twins].map(imageTile), controls);
  return live(item, () => item.classList.toggle("is-excluded", isExcluded()));
}

async function reviewView(chosen) {
  const { kinds, unreviewed } = await ask("/api/review/suspect_labels", { count: 0 });
  const kind = Object.hasOwn(kinds, chosen) ? chosen : "suspect_labels";
  const links = Object.entries(kinds).map(([each, { title, count }]) =>
    element("a", { className: "button", href: `#review/${each}`, ariaCurrent: each === kind ? "page" : null }, `${title}: ${count.toLocaleString("en")}`),
  );
  const rows = async (start, count) => (await ask(`/api/review/${kind}`, { start, count })).rows.map((row) => reviewRow(row, kind));
  const list = () => inPages(element("ol", { className: "review" }), kinds[kind].count, rows);
  const warning = "If you correct the model after seeing these, its test figures may look too good, and will say so.";
  const gate = element("div", {}, statements(statement("caution", warning)), button("Show the test images", () => gate.replaceWith(...list())));
  const isGated = kind === "mistakes" && kinds[kind].count > 0 && !state.test_images_seen;
  const limit = unreviewed > 0 && ` ${counted(unreviewed, "training image")} lay beyond the limit, and were not reviewed.`;
  const about = element("p", {}, kinds[kind].about, kinds[kind].count ? "" : " There are none.", limit);
  return [element("p", { className: "row" }, ...links), about, ...(isGated ? [gate] : list())];
}
