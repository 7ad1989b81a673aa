"use strict";
// What report.html and the page of `inspect` share. Names reach a page only as text nodes, never as markup.
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

const text = (name) => element("bdi", {}, name);
const chip = (href, name) => element("a", { className: "chip", href }, text(name));
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : noun.endsWith("s") ? "es" : "s"}`;

// Case, accents and apostrophes do not count, and a hyphen or an underscore is a space.
function folded(name) {
  return name.normalize("NFKD").toLowerCase().replace(/[\u0300-\u036f'’]/g, "").replace(/[-_.,\u2010-\u2015]/g, " ");
}

// Gives a test for `folded` names, or null for a query of nothing. "Clark's" finds Clark_Nutcracker too.
function matcher(query) {
  const words = folded(query.replace(/['’]s\b/gi, "")).split(/\s+/).filter(Boolean);
  const has = (name, word) => name.includes(word) || (word.length > 5 && name.replaceAll(" ", "").includes(word));
  return words.length ? (name) => words.every((word) => has(name, word)) : null;
}

// Tab stops once in a long list, and the arrow keys move within it.
function oneTabStop(list, selector) {
  const visible = () => all(selector, list).filter((each) => each.offsetParent);
  for (const each of all(selector, list)) each.tabIndex = -1;
  list.tabIndex = 0;
  list.addEventListener("keydown", (event) => {
    const items = visible();
    const place = items.indexOf(event.target);
    const lineOf = (item) => item.closest("tr, .card, details") ?? item;
    const inOtherLine = (item) => place < 0 || lineOf(item) !== lineOf(event.target);
    const next = {
      ArrowRight: () => items[place + 1],
      ArrowLeft: () => items[place - 1],
      ArrowDown: () => items.slice(place + 1).find(inOtherLine),
      ArrowUp: () => items.slice(0, Math.max(place, 0)).findLast(inOtherLine),
    }[event.key]?.();
    if (next && !event.altKey && !event.metaKey) {
      event.preventDefault();
      next.focus();
    }
  });
}

// Shows pictures as large as the window allows. Each is [source, caption].
function enlarge(...pictures) {
  const figures = pictures.map(([src, caption]) =>
    element("figure", {}, element("img", { src, alt: caption }), element("figcaption", {}, text(caption))),
  );
  const dialog = element("dialog", { className: "enlarged" }, element("div", {}, ...figures), element("button", {}, "Close"));
  dialog.addEventListener("click", () => dialog.close());
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
}

// A square picture that a click enlarges, by default as it is.
function tile(src, caption, larger = [[src, caption]]) {
  const picture = element("img", { src, alt: caption, loading: "lazy" });
  return element("button", { className: "tile", title: caption, onclick: () => enlarge(...larger) }, picture);
}

// One row of a review, with its pictures and whatever controls the page has for it.
function reviewed({ name, label, reason }, kind, pictures, ...controls) {
  const said = element("p", {}, kind === "mistakes" && "Taken for ", text(reason));
  const heading = element("p", {}, element("code", {}, name), " ", element("small", {}, "labelled ", text(label)));
  return element("li", { className: "reviewed" }, element("div", {}, ...pictures), element("div", {}, heading, said, ...controls));
}
