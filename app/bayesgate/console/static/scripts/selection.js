// Selection of several review items for one decision. Each decision keeps its own copy of the bulk
// form, which then shows the result and can undo it.

import { isOpen } from "./decisions.js";

const panel = document.getElementById("bulk-decisions");
const allMatchesCheckbox = document.getElementById("select-matches");
const itemCheckboxes = [...document.querySelectorAll(".review-item .select-item")];
const itemsByForm = new Map(); // For each submitted bulk form, the items on this page that it covers.
let openForm;

const getItem = (checkbox) => checkbox.closest(".review-item");
const splitRefs = (refs) => refs.split(" ");
const isSelectable = (checkbox) => !getItem(checkbox).hidden && isOpen(getItem(checkbox).querySelector(".decision"));

/** Return the selected refs. "All matches" excludes those that were decided on this page. */
function listSelectedRefs() {
  if (!allMatchesCheckbox?.checked) {
    return itemCheckboxes.filter((checkbox) => checkbox.checked).flatMap((checkbox) => splitRefs(checkbox.value));
  }
  const decidedCheckboxes = itemCheckboxes.filter((checkbox) => !isSelectable(checkbox));
  const decidedRefs = new Set(decidedCheckboxes.flatMap((checkbox) => splitRefs(checkbox.value)));
  return splitRefs(allMatchesCheckbox.value).filter((ref) => !decidedRefs.has(ref));
}

function renderSelection() {
  for (const checkbox of itemCheckboxes) {
    checkbox.disabled = !isSelectable(checkbox);
    if (checkbox.disabled) checkbox.checked = false;
  }
  const refs = listSelectedRefs();
  openForm.hidden = !refs.length;
  openForm.elements.refs.value = refs.join(" ");
  const hasHiddenMembers = itemCheckboxes.some((checkbox) => checkbox.checked && "rejectOnly" in checkbox.dataset);
  openForm.elements.reject_only.value = hasHiddenMembers ? "yes" : "";
  openForm.dataset.itemCount = refs.length;
  openForm.querySelector(".selected-count").textContent = `${refs.length.toLocaleString("en")} selected`;
}

function appendBulkForm() {
  openForm = panel.querySelector("template").content.firstElementChild.cloneNode(true);
  panel.append(openForm);
}

function handleStateChange({ target: form }) {
  if (form === openForm) {
    itemsByForm.set(form, itemCheckboxes.filter((checkbox) => checkbox.checked).map(getItem));
    if (allMatchesCheckbox) allMatchesCheckbox.checked = false;
    appendBulkForm();
  }
  if (itemsByForm.has(form)) {
    form.hidden = isOpen(form);
    for (const item of itemsByForm.get(form)) item.hidden = !isOpen(form);
  }
  renderSelection();
}

function handleSelectionChange({ target }) {
  if (target === allMatchesCheckbox) {
    for (const checkbox of itemCheckboxes) checkbox.checked = target.checked;
  } else if (allMatchesCheckbox && itemCheckboxes.includes(target)) {
    allMatchesCheckbox.checked = false;
  }
  renderSelection();
}

if (panel) {
  appendBulkForm();
  renderSelection();
  document.addEventListener("statechange", handleStateChange);
  document.addEventListener("change", handleSelectionChange);
}
