// Keyboard shortcuts for the review queue. A shortcut applies only to the current item, and only
// while its post is in the viewport.

import { isOpen, isUndoable, submitDecision, undoDecision } from "./decisions.js";
import { showToast } from "./page.js";
import "./selection.js";

const items = [...document.querySelectorAll(".review-item")];
const pendingCounter = document.getElementById("pending-count");
const decidedForms = [];
let currentItem;
let isUsingKeyboard = true;

const getForm = (item) => item.querySelector(".decision");
const isUndecided = (item) => !item.hidden && isOpen(getForm(item));

/** Return whether the whole post is visible, or enough of it to fill half of the viewport. */
function isInViewport(item) {
  const { top, bottom, height } = item.querySelector(".item-content").getBoundingClientRect();
  const visibleHeight = Math.min(bottom, innerHeight) - Math.max(top, 0);
  return !item.hidden && visibleHeight >= Math.min(height, innerHeight / 2) - 1;
}

function setCurrentItem(item) {
  currentItem?.classList.remove("current");
  currentItem = item;
  item.classList.add("current");
}

/** Focus `item`. Scroll only for keyboard input: a pointer's next click would hit another post. */
function focusItem(item) {
  if (!item) return;
  setCurrentItem(item);
  item.focus({ preventScroll: true });
  if (isUsingKeyboard) item.scrollIntoView({ block: "nearest" });
}

/** Call `action` with the current item's form, or only scroll to the item if it is not visible. */
function applyToCurrentItem(action) {
  if (!isInViewport(currentItem)) focusItem(currentItem);
  else if (isUndecided(currentItem)) action(getForm(currentItem));
}

function pressButton(form, selector, index = 0) {
  const button = form.querySelectorAll(selector)[index];
  if (button?.disabled) showToast("To approve this group, open it first with “See all”.");
  else if (button) submitDecision(form, button);
}

function undoLastDecision() {
  const form = decidedForms.findLast(isUndoable);
  if (form) undoDecision(form);
}

function moveFocus(offset) {
  const visibleItems = items.filter((item) => !item.hidden || item === currentItem);
  focusItem(visibleItems[visibleItems.indexOf(currentItem) + offset]);
}

const SHORTCUTS = {
  j: () => moveFocus(1),
  k: () => moveFocus(-1),
  u: undoLastDecision,
  l: () => applyToCurrentItem((form) => form.elements.label?.focus()),
  s: () => applyToCurrentItem(() => currentItem.querySelector(".select-item")?.click()),
  x: () => applyToCurrentItem((form) => pressButton(form, ".dismiss")),
};

function findShortcut(key) {
  if (/^[1-9]$/.test(key)) return () => applyToCurrentItem((form) => pressButton(form, "[data-label]", key - 1));
  return SHORTCUTS[key];
}

document.addEventListener("pointerdown", () => (isUsingKeyboard = false));
document.addEventListener("keydown", (event) => {
  isUsingKeyboard = true;
  if (!currentItem || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.closest("dialog")) return;
  if (event.target.matches("input:not([type=checkbox]), select")) {
    if (event.key === "Escape") focusItem(currentItem);
    return;
  }
  const key = event.key.toLowerCase();
  const runShortcut = findShortcut(key);
  if (!runShortcut) return;
  event.preventDefault();
  // Only navigation auto-repeats. A repeating label key would decide every item on the page.
  if (!event.repeat || "jk".includes(key)) runShortcut();
});

addEventListener("scroll", () => {
  if (!currentItem || isInViewport(currentItem)) return;
  const firstVisibleItem = items.find(isInViewport);
  if (firstVisibleItem) setCurrentItem(firstVisibleItem);
});

function updatePendingCount() {
  const closedForms = [...document.querySelectorAll(".decision")].filter((form) => !isOpen(form));
  const decidedCount = closedForms.reduce((total, form) => total + Number(form.dataset.itemCount), 0);
  pendingCounter.textContent = (pendingCounter.dataset.count - decidedCount).toLocaleString("en");
}

if (pendingCounter) document.addEventListener("statechange", updatePendingCount);

// Only the moderator's own input moves the focus. A response that did so would redirect the next key.
document.addEventListener("decided", ({ target: form }) => {
  decidedForms.push(form);
  const decidedItem = form.closest(".review-item");
  const nextItem = items.slice(decidedItem ? items.indexOf(decidedItem) : 0).find(isUndecided);
  focusItem(nextItem ?? decidedItem);
  if (!nextItem && isUsingKeyboard) document.querySelector(".pagination a").focus();
});
document.addEventListener("undone", ({ target: form }) => {
  focusItem(form.closest(".review-item") ?? items.find(isUndecided));
});

for (const item of items) item.addEventListener("focusin", () => setCurrentItem(item));
focusItem(items[0]);
