// What the server knows, and how the views follow it. Runs after components.js, whose names it uses.
const token = new URLSearchParams(location.search).get("token");
let state; // All that an edit or a refit may change.
let model; // The parts, concepts and classes of the model in use, if there is one.
let followers = [];

function address(path, query = {}) {
  const pairs = Object.entries({ ...query, token }).flatMap(([key, value]) => [value ?? []].flat().map((each) => [key, each]));
  return `${path}?${new URLSearchParams(pairs)}`;
}

async function ask(path, query, options) {
  const answer = await fetch(address(path, query), options).catch(() => {
    throw new Error("The server does not answer. Start conceptlight inspect again, and open the address that it prints.");
  });
  if (answer.ok) return answer.status === 204 ? null : answer.json();
  throw new Error((await answer.json().catch(() => ({}))).error ?? `The server failed with status ${answer.status}.`);
}

let fading;
function say(words, isError = false) {
  Object.assign(byId("message"), { textContent: words, hidden: false, className: isError ? "is-error" : "" });
  clearTimeout(fading);
  fading = setTimeout(() => (byId("message").hidden = true), isError ? 10000 : 1200);
}

// Changes and refreshes take turns, so that an older answer never lands on a newer one.
let turn = Promise.resolve();
const inTurn = (work) => (turn = turn.then(work).catch((error) => say(error.message, true)));

async function refresh() {
  const next = await ask("/api/state");
  if (JSON.stringify(next) === JSON.stringify(state)) return;
  const isNew = !state || next.model !== state.model;
  if (isNew) document.activeElement.blur(); // A name that is being typed is saved for the model that it was meant for.
  if (isNew) model = next.model && (await ask("/api/model", { model: next.model }));
  state = next;
  showFrame();
  isNew ? showView() : followers.forEach((follower) => follower());
}

function act(path, query, body) {
  return inTurn(async () => {
    try {
      await ask(path, query, { method: "POST", body: body && JSON.stringify(body), keepalive: true });
      if (body) say("Saved");
    } finally {
      await refresh();
    }
  });
}

const edit = (key, item, value, id = state.model) => act("/api/edits", {}, { model: id, key, item, value });
const entry = (key, item) => state.entries.findLast((each) => each.key === key && each.item === item);

// Views are changed in place and not drawn anew, so that no click and no half-typed name is lost.
function live(node, follow) {
  followers.push(() => follow(node));
  follow(node);
  return node;
}

const liveText = (words) => live(text(""), (node) => (node.textContent = words()));
const className = (label) => liveText(() => state.titles.classes[label]);
const button = (words, onclick, more = "") => element("button", { className: `button ${more}`, onclick }, words);
const statement = (tone, ...words) =>
  element("li", { className: tone }, element("span", { className: "tone" }, tone), element("p", {}, ...words));
const statements = (...items) => element("ul", { className: "statements" }, ...items);

function toggle([off, on], isOn, change) {
  return live(button(off, () => change(!isOn())), (node) => Object.assign(node, { textContent: isOn() ? on : off, ariaPressed: isOn() }));
}

function imageTile(name) {
  const source = (view) => address("/pictures/image", { name, view, model: state.model });
  return tile(source("small"), name, [[source("whole"), name]]);
}

// Shows a long list a little at a time. `fetch(start, count)` gives the next items as elements.
function inPages(list, total, fetch) {
  let shown = 0;
  const more = button("Show more", async () => {
    more.hidden = true;
    const items = await Promise.resolve(fetch(shown, 24)).catch((error) => (say(error.message, true), []));
    list.append(...items);
    shown += items.length;
    Object.assign(more, { hidden: shown >= total, textContent: `Show more (${shown} of ${total.toLocaleString("en")})` });
  });
  more.click();
  return [list, more];
}
