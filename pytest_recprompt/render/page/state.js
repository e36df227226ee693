"use strict";
// What the reader has chosen lives in the URL's fragment, and the page is drawn from it.
// Users' and models' text enters the page only as text nodes.

const all = (selector, inside = document) => [...inside.querySelectorAll(selector)];
const state = () => new URLSearchParams(location.hash.slice(1));
const views = [];

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function addressWith(changes) {
  const next = state();
  for (const [key, value] of Object.entries(changes)) value ? next.set(key, value) : next.delete(key);
  return `#${next}`;
}

function choose(changes, { replace = false } = {}) {
  const address = addressWith(changes);
  if (address !== location.hash) history[replace ? "replaceState" : "pushState"](null, "", address);
  draw();
}

// A filter's value, or "" if the URL asks for one that this report does not have.
function chosen(key) {
  const value = state().get(key);
  return all(`select[data-key=${key}] option`).some((one) => one.value === value) ? value : "";
}

function draw() {
  const focused = document.activeElement;
  const section = focused.closest("section");
  for (const select of all(".bar select")) select.value = chosen(select.dataset.key);
  for (const view of views) view();
  if (section && !focused.checkVisibility()) section.querySelector("h2").focus({ preventScroll: true });
}

function goTo(part) {
  part.querySelector("h2").focus({ preventScroll: true });
  part.scrollIntoView();
}

function onPlainClick(link, act) {
  link.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    act();
  });
}

// Following such a link would replace the choices in the URL.
for (const link of all("a[href^='#']")) onPlainClick(link, () => goTo(document.querySelector(link.hash)));
for (const select of all(".bar select")) {
  select.addEventListener("change", () => choose({ [select.dataset.key]: select.value, problem: "", in: "" }));
}
addEventListener("popstate", draw);
addEventListener("DOMContentLoaded", () => {
  draw();
  const isLink = performance.getEntriesByType("navigation")[0]?.type === "navigate";
  if (isLink && state().has("problem") && document.getElementById("problem")) goTo(document.getElementById("problem"));
});
