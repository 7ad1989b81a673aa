// Clicking the parts on the few images that teach a DOT-CBM where they are.
const addedParts = new Set();

function markingCard({ name, size }, partsOf) {
  const points = () => entry("keypoints", name)?.value ?? {};
  let current = partsOf().find((part) => !Object.hasOwn(points(), part));
  const chosen = () => (current ??= partsOf()[0]);
  function mark(point) {
    const part = chosen();
    if (!part) return say("First add a part.", true);
    edit("keypoints", name, { [part]: point });
    current = partsOf()[partsOf().indexOf(part) + 1] ?? part;
    showChoices();
  }
  const picture = element("img", { src: address("/pictures/image", { name, view: "whole", model: state.model }), alt: name });
  picture.addEventListener("click", ({ offsetX, offsetY }) => {
    const within = (share) => Math.min(Math.max(share, 0), 1);
    mark([within(offsetX / picture.clientWidth) * size[0], within(offsetY / picture.clientHeight) * size[1]]);
  });
  const pin = ([part, [x, y]]) => {
    const made = element("span", {}, text(part));
    Object.assign(made.style, { left: `${(100 * x) / size[0]}%`, top: `${(100 * y) / size[1]}%` });
    return made;
  };
  const canvas = live(element("div", { className: "marking" }, picture), (node) => {
    for (const old of all("span", node)) old.remove();
    node.append(...Object.entries(points()).map(pin));
  });
  const choices = element("div", { className: "row" });
  const unseen = button("Not visible", () => mark(null));
  function showChoices() {
    while (choices.children.length < partsOf().length) {
      const place = choices.children.length;
      choices.append(button("", () => ((current = partsOf()[place]), showChoices()), "long"));
    }
    partsOf().forEach((part, place) => {
      const words = part + (Object.hasOwn(points(), part) ? " ✓" : "");
      Object.assign(choices.children[place], { textContent: words, ariaCurrent: part === chosen() ? "true" : null });
    });
  }
  live(choices, showChoices);
  return element("article", { className: "thing" }, element("code", {}, name), choices, canvas, element("div", { className: "row" }, unseen));
}

async function markView() {
  const { images, parts } = await ask("/api/to-mark");
  const known = new Set([...parts, ...addedParts]);
  function partsOf() {
    for (const each of state.entries) if (each.key === "keypoints") for (const part of Object.keys(each.value)) known.add(part);
    return [...known];
  }
  const name = element("input", { placeholder: "Add a part, such as beak", ariaLabel: "Add a part", maxLength: 200 });
  name.addEventListener("change", () => {
    const part = name.value.trim().toLowerCase().split(/\s+/).join(" ");
    if (part) for (const each of [known, addedParts]) each.add(part);
    name.value = "";
    followers.forEach((follower) => follower());
  });
  const command = `conceptlight fit --config folder_dotcbm.yaml --data.root "${state.root}" --corrections "${state.file}"`;
  const other = model && !model.flips && element("p", {}, "The marks do not change this model. To train a DOT-CBM with them: ", element("code", {}, command));
  return [
    element("p", {}, "A DOT-CBM learns where the parts are from these few training images. Click the middle of the part whose button is highlighted, and the next one's turn comes. Use the words that your concepts use."),
    other,
    element("p", { className: "controls" }, name),
    element("div", { className: "things" }, ...images.map((each) => markingCard(each, partsOf))),
  ];
}
