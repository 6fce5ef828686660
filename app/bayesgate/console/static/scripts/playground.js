// The playground form. Only the visible input mode (fields or a pasted row) is submitted, and the
// prediction is inert while the input differs from the one that was classified.

import "./decisions.js";
import { renderError } from "./page.js";

const form = document.getElementById("playground");
const predictionPanel = document.getElementById("prediction");
const serializeForm = () => String(new URLSearchParams(new FormData(form)));
let submittedInput = serializeForm();

function updateStaleState() {
  predictionPanel.inert = serializeForm() !== submittedInput;
}

function showSelectedMode() {
  for (const control of form.querySelectorAll("[data-mode]")) {
    const isSelected = control.dataset.mode === form.elements.mode.value;
    control.hidden = !isSelected;
    control.disabled = !isSelected;
  }
}

form.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
});
form.addEventListener("input", () => {
  showSelectedMode();
  updateStaleState();
});
form.addEventListener("submit", () => {
  if (!form.ariaBusy) submittedInput = serializeForm();
});
form.addEventListener("submitfailed", (event) => {
  event.preventDefault();
  predictionPanel.innerHTML = '<p class="alert error" role="alert"></p>';
  renderError(event.detail, predictionPanel.firstChild);
  updateStaleState();
});
predictionPanel.addEventListener("contentreplaced", updateStaleState);

// Both events hide the focused button, so move the focus.
document.addEventListener("decided", ({ target }) => target.querySelector(".decided").focus());
document.addEventListener("undone", ({ target }) => target.querySelector("button").focus());

showSelectedMode();
