// The corrections so far, the refit with its progress, and the models before and after it.
function described({ key, item, value, model: id }) {
  const run = state.runs.find((each) => each.model === id)?.name;
  const of = id !== state.model && run && /parts?|concepts?/.test(key) ? ` of ${run}` : "";
  const noun = key.replace(/^banned_|_names$/g, "").replace(/(?<!s)s$/, "");
  if (key.endsWith("_names")) return value ? `Call ${noun} ${item}${of} “${value}”` : `Take the name from ${noun} ${item}${of}`;
  if (key.startsWith("banned_")) return `Ban ${noun} ${item}${of}`;
  if (key === "keypoints") return `Mark ${Object.keys(value).join(", ")} in ${item}`;
  return key === "relabel" ? `Relabel ${item} as ${value}` : `Exclude ${item}`;
}

// Is drawn anew only when what it shows has changed.
function redrawn(shownOf, draw) {
  let last;
  return live(element("div", {}), (node) => {
    const now = JSON.stringify(shownOf());
    if (now !== last) node.replaceChildren(...draw().filter(Boolean));
    last = now;
  });
}

function progress() {
  const { state: how, stage, stages, title, notes } = state.refit;
  const bar = how === "running" && [element("progress", { max: stages, value: stage }), element("p", {}, title)];
  const failure = how === "failed" && statement("caution", element("strong", {}, "The refit did not finish. "), model ? "The old model is in use, and your edits are saved. " : "Your edits are saved. ", notes.at(-1));
  const others = (failure ? notes.slice(0, -1) : how === "done" ? notes : []).map((note) => statement("note", note));
  return [...(bar || []), statements(how === "done" && statement("good", "The new model is in use."), failure, ...others)];
}

function figures() {
  if (!state.figures.length) return [];
  const titles = state.figures.length > 1 ? ["Before", "After"] : ["Now"];
  const heads = state.figures.map(({ run }, place) => element("th", { scope: "col" }, titles[place], element("br"), element("small", {}, text(run))));
  const names = [...new Set(state.figures.flatMap((each) => Object.keys(each.figures)))];
  const row = (name) => element("tr", {}, element("th", { scope: "row" }, name), ...state.figures.map((each) => element("td", {}, each.figures[name] ?? "–")));
  const table = element("table", { id: "figures" }, element("thead", {}, element("tr", {}, element("th", {}, "On the test images"), ...heads)), element("tbody", {}, ...names.map(row)));
  const guided = state.figures.at(-1).is_guided && statement("caution", "Test images may have guided the corrections, so these figures may look too good. The coverage guarantee is untouched.");
  const undo = state.figures.length > 1 && element("p", { className: "row" }, button("Undo the refit", () => act("/api/undo", { model: state.model })), element("small", {}, "The model before is in use again. Your corrections and the new run's folder stay."));
  return [element("h3", {}, "Figures"), table, statements(guided), undo];
}

function entries() {
  const item = (each) => {
    const words = element("span", {}, text(described(each)), !each.is_applied && element("span", { className: "count" }, "new"));
    return element("li", {}, words, button("Remove", () => edit(each.key, each.item, null, each.model)));
  };
  const newest = state.entries.toReversed();
  const list = inPages(element("ul", { className: "entries" }), newest.length, (start, count) => newest.slice(start, start + count).map(item));
  return [element("h3", {}, "Your corrections"), ...(newest.length ? list : [element("p", {}, "There are none yet.")])];
}

function refitView() {
  const isRunning = () => state.refit.state === "running";
  const start = live(button(model ? "Refit" : "Train", () => act("/api/refit"), "main"), (node) => (node.disabled = isRunning()));
  const stop = live(button("Stop", () => act("/api/stop")), (node) => (node.hidden = !isRunning()));
  const seen = element("input", { type: "checkbox", onchange: () => act("/api/test-images-seen", { is_so: seen.checked }) });
  live(seen, () => (seen.checked = state.test_images_seen));
  const about = "A refit makes a new run with your corrections, and with any images that you have added. Every image keeps its split, and the old run stays as it is.";
  return [
    element("p", {}, model ? about : "Train the first model, with your marks."),
    model && element("label", { className: "row" }, seen, "I have looked at this model's mistakes on test images, as in its report"),
    element("p", { className: "row" }, start, stop),
    redrawn(() => state.refit, progress),
    redrawn(() => state.figures, figures),
    redrawn(() => state.entries, entries),
  ];
}
