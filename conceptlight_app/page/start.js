// The frame around the views. The address says which is shown, so that Back and a reload keep the place.
const VIEWS = {
  parts: { title: "Parts", show: partsView, exists: () => model?.parts.length },
  concepts: { title: "Concepts", show: conceptsView, exists: () => model },
  classes: { title: "Classes", show: classesView, exists: () => model },
  try: { title: "Try a photo", show: tryView, exists: () => model },
  review: { title: "Review", show: reviewView, exists: () => model },
  mark: { title: "Mark parts", show: markView, exists: () => true },
  refit: { title: "Refit", show: refitView, exists: () => true },
};
const offered = () => Object.keys(VIEWS).filter((name) => VIEWS[name].exists());

function place() {
  const [name, detail] = location.hash.slice(1).split("/");
  return offered().includes(name) ? [name, detail] : [offered()[0]];
}

function showFrame() {
  document.title = byId("title").textContent = state.runs.at(-1)?.name ?? "No model yet";
  const accuracy = state.figures.at(-1)?.figures.Accuracy;
  byId("about").textContent = model ? `${model.title} on ${counted(model.classes.length, "class")}, with ${accuracy} of the test images right.` : "";
  byId("file").textContent = state.file;
  if (all("#tabs a").map((each) => each.hash.slice(1)).join() !== offered().join()) {
    byId("tabs").replaceChildren(...offered().map((name) => element("a", { href: `#${name}` })));
  }
  for (const link of all("#tabs a")) {
    const name = link.hash.slice(1);
    const count = name === "refit" && (state.refit.state === "running" ? "running" : state.waiting);
    const title = name === "refit" && !model ? "Train" : VIEWS[name].title;
    if (link.textContent !== title + (count || "")) link.replaceChildren(title, count ? element("span", { className: "count" }, count) : "");
    link.ariaCurrent = name === place()[0] ? "page" : null;
  }
}

let latest;
async function showView() {
  const [name, detail] = place();
  const mine = (latest = {});
  followers = [];
  showFrame();
  const waiting = setTimeout(() => byId("view").replaceChildren(element("p", {}, "Looking at the images…")), 200);
  const content = await (async () => VIEWS[name].show(detail))().catch((error) => [statements(statement("caution", error.message))]);
  clearTimeout(waiting);
  if (mine !== latest) return;
  byId("view").replaceChildren(element("h2", {}, all("#tabs [aria-current]")[0].firstChild.textContent), ...content.filter(Boolean));
  followers.forEach((follower) => follower());
}

// Another tab may have made edits, and a refit may have got further.
function poll() {
  (document.hidden && state ? Promise.resolve() : inTurn(refresh)).then(() => setTimeout(poll, state?.refit.state === "running" ? 300 : 1000));
}

addEventListener("hashchange", () => state && showView());
addEventListener("pagehide", () => document.activeElement.blur());
poll();
