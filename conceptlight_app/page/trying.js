// A photo's label, set and explanation. For a DOT-CBM, a concept can be flipped.
const MOST_UPLOAD_BYTES = 32e6;
const trial = { photo: null, alpha: 0.1, flips: new Map(), model: null, asked: 0 };

function reasonRow(reason, again) {
  const concept = model.concepts.findIndex((each) => each.key === reason.tag || each.key === reason.tag.split("/")[0]);
  const flip = () => (reason.is_corrected ? trial.flips.delete(reason.tag) : trial.flips.set(reason.tag, Number(!reason.is_present)), again());
  const gauge = element("meter", { value: reason.presence, title: `Presence ${reason.presence.toFixed(2)}` });
  const share = element("small", {}, ` adds ${reason.share < 0 ? "" : "+"}${reason.share.toFixed(2)}`);
  const control = model.flips && Object.assign(button(reason.is_corrected ? "Flipped" : "Flip", flip), { ariaPressed: reason.is_corrected });
  const words = [element("p", {}, element("a", { href: `#concepts/${concept}` }, text(reason.statement))), element("p", {}, gauge, share), control];
  const pictures = reason.pictures.map((source) => tile(source, reason.statement));
  return element("li", { className: "reviewed" }, element("div", {}, ...pictures), element("div", {}, ...words));
}

function answered(why, again) {
  const shown = (name) => text(why.display_names[name] ?? name);
  const members = why.prediction_set.slice(0, 30).flatMap((name) => [element("span", { className: "chip" }, shown(name), ` ${Math.round(100 * why.probabilities[name])}%`), " "]);
  const cautions = [
    why.unfamiliar && statement("caution", "This photo is unlike the training images, so do not rely on the answer."),
    why.label_before && statement("note", "Without your flips it is ", shown(why.label_before), ". A set with flips carries no guarantee."),
  ];
  const words = [
    element("h3", { id: "label" }, shown(why.label)),
    element("p", {}, text(why.sentence)),
    element("p", { id: "set" }, element("small", {}, "Prediction set: "), ...members, why.prediction_set.length > 30 && `and ${why.prediction_set.length - 30} more`),
    element("p", { id: "before" }),
    statements(...cautions),
    why.hierarchy.length > 0 && element("pre", {}, why.hierarchy.join("\n")),
  ];
  const rows = (reasons) => element("ol", { className: "review reasons" }, ...reasons.map((each) => reasonRow(each, again)));
  const others = model.flips && element("select", { ariaLabel: "Turn another concept on" }, new Option("Turn another concept on", ""), ...model.concepts.map(({ key }, index) => new Option(state.titles.concepts[index], key)));
  if (others) others.onchange = () => (trial.flips.set(others.value, 1), again());
  return [
    element("div", { className: "answer" }, tile(why.photo, trial.photo.name), element("div", {}, ...words)),
    element("h3", {}, "Why"),
    rows(why.reasons),
    ...(why.against.length ? [element("h3", {}, "What ", shown(why.runner_up), " would need"), rows(why.against)] : []),
    others && element("p", { className: "controls" }, others, trial.flips.size > 0 && button("Undo all flips", () => (trial.flips.clear(), again()))),
  ].filter(Boolean);
}

function tryView() {
  if (trial.model !== model.id) Object.assign(trial, { model: model.id, flips: new Map() });
  const result = element("div", { id: "result", ariaLive: "polite" });
  async function explain() {
    const mine = ++trial.asked;
    const sent = { method: "POST", body: trial.photo };
    const earlier = state.runs.at(-2)?.model;
    try {
      if (trial.photo.size > MOST_UPLOAD_BYTES) throw new Error(`The photo is too large. It may have ${MOST_UPLOAD_BYTES / 1e6} MB.`);
      result.ariaBusy = true;
      const set = [...trial.flips].map(([key, value]) => `${key}=${value}`);
      const why = await ask("/api/explain/pictured", { alpha: trial.alpha, set }, sent);
      if (mine === trial.asked) result.replaceChildren(...answered(why, explain));
      const before = earlier && (await ask("/api/predict", { alpha: trial.alpha, model: earlier }, sent).catch(() => null));
      const was = before && [text(why.display_names[before.label] ?? before.label), `, in a set of ${counted(before.prediction_set.length, "class")}.`];
      if (was && mine === trial.asked) byId("before")?.append(element("small", {}, "Before the refit: ", ...was));
    } catch (error) {
      if (mine === trial.asked) result.replaceChildren(statements(statement("caution", error.message)));
    }
    result.ariaBusy = false;
  }
  const take = (photo) => photo && (Object.assign(trial, { photo, flips: new Map() }), explain());
  const file = element("input", { type: "file", onchange: () => take(file.files[0]) });
  const coverages = [0.2, 0.1, 0.05, 0.02].map((alpha) => new Option(`${100 - 100 * alpha}% of the time`, alpha, false, alpha === trial.alpha));
  const alpha = element("select", { onchange: () => ((trial.alpha = Number(alpha.value)), trial.photo && explain()) }, ...coverages);
  if (trial.photo) explain();
  return [
    element("label", { className: "drop" }, "Drop a photo here, or click to choose one. It stays on this machine.", file),
    element("p", { className: "controls" }, element("label", {}, "Sets hold the class", alpha)),
    result,
  ];
}

// A photo may be dropped anywhere. The browser would otherwise leave the page to show it.
addEventListener("dragover", (event) => (event.preventDefault(), document.body.classList.add("is-dragging")));
addEventListener("dragleave", () => document.body.classList.remove("is-dragging"));
addEventListener("drop", (event) => {
  event.preventDefault();
  document.body.classList.remove("is-dragging");
  if (!model || !event.dataTransfer.files.length) return;
  Object.assign(trial, { photo: event.dataTransfer.files[0], flips: new Map() });
  location.hash === "#try" ? showView() : (location.hash = "#try");
});
