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

// `at` names the part of the page that was used, to which a link then scrolls.
function choose(changes, at, { replace = false } = {}) {
  const address = addressWith({ ...changes, at: at.closest("[id]").id });
  if (address !== location.hash) history[replace ? "replaceState" : "pushState"]({}, "", address);
  draw();
}

// A filter's value, or "" if the URL asks for one that this report does not have.
function chosen(key) {
  const value = state().get(key);
  return all(`select[data-key=${key}] option`).some((option) => option.value === value) ? value : "";
}

function draw() {
  const focused = document.activeElement;
  const section = focused.closest("section");
  for (const select of all(".bar select")) select.value = chosen(select.dataset.key);
  for (const view of views) view();
  if (section && !focused.checkVisibility()) section.querySelector("h2")?.focus({ preventScroll: true });
}

function goTo(part) {
  part?.querySelector("h2, summary")?.focus({ preventScroll: true });
  part?.scrollIntoView();
}

function onPlainClick(link, act) {
  link.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    act();
  });
}

// Following such a link would replace the choices in the URL.
for (const link of all("a[href^='#']")) {
  const part = document.querySelector(link.hash);
  onPlainClick(link, () => {
    choose({}, part);
    goTo(part);
  });
}
for (const select of all(".bar select")) {
  select.addEventListener("change", () => choose({ [select.dataset.key]: select.value, problem: "", in: "" }, select));
}

const folds = all("details[id]").map((fold) => [fold, `open.${fold.id}`, fold.open]);
for (const [fold, key] of folds) {
  onPlainClick(fold.firstElementChild, () => choose({ [key]: fold.open ? "no" : "yes" }, fold, { replace: true }));
}
function drawFolds() {
  for (const [fold, key, atFirst] of folds) fold.open = state().has(key) ? state().get(key) === "yes" : atFirst;
}
views.push(drawFolds);
// Not every browser lets a style sheet show what is folded.
addEventListener("beforeprint", () => folds.forEach(([fold]) => (fold.open = true)));
addEventListener("afterprint", drawFolds);

// An address that this page has not seen came from a link. Otherwise the browser restores the scroll.
function arrive() {
  draw();
  if (history.state) return;
  history.replaceState({}, "");
  goTo(document.getElementById(state().get("at") ?? (state().has("problem") ? "problem" : "")));
}
addEventListener("popstate", arrive);
addEventListener("DOMContentLoaded", arrive);
