// Submits and undoes decisions. A form changes state at once, and its request is queued behind the
// earlier ones. So latency cannot drop or reorder an input, or apply it to another post.

import { isNavigating, renderError, sendRequest, showErrorToast } from "./page.js";

// Errors after which the form accepts no further action.
const TERMINAL_ERROR_CODES = [
  "already_decided",
  "post_not_waiting",
  "not_your_decision",
  "correction_not_found",
  "decision_not_found",
];

const decisionsByForm = new WeakMap(); // The server's response to the decision that is in effect.
const lastRequestsByForm = new Map(); // Only forms with an unfinished request.
let lastRequest = Promise.resolve();
let failureCount = 0;

export const isOpen = (form) => !form.querySelector(".label-buttons").hidden;
export const isUndoable = (form) => !form.querySelector(".decided").hidden;

function dispatchFormEvent(form, type) {
  form.dispatchEvent(new Event(type, { bubbles: true }));
}

/** Set `state` to "open", "decided" or "closed" (no action is possible), and show any `error`. */
function setFormState(form, state, error) {
  form.querySelector(".label-buttons").hidden = state !== "open";
  form.querySelector(".decided").hidden = state !== "decided";
  const alertElement = form.querySelector(".alert");
  alertElement.hidden = !error;
  if (error) renderError(error, alertElement);
  dispatchFormEvent(form, "statechange");
}

function handleFailure(form, error) {
  failureCount += 1;
  const storedState = decisionsByForm.has(form) ? "decided" : "open";
  setFormState(form, TERMINAL_ERROR_CODES.includes(error.code) ? "closed" : storedState, error);
  // The form may be outside the viewport by now.
  showErrorToast(new Error(`A change was not saved. ${error.message}`));
}

/** Show `state` now, and run `task` after every earlier request has finished. */
function enqueueRequest(form, state, task) {
  form.ariaBusy = "true";
  const request = lastRequest
    .then(task)
    .catch((error) => handleFailure(form, error))
    .then(() => {
      if (lastRequestsByForm.get(form) !== request) return;
      lastRequestsByForm.delete(form);
      form.ariaBusy = null;
    });
  lastRequest = request;
  lastRequestsByForm.set(form, request);
  setFormState(form, state);
}

/** Submit `form` with the label of `control`. A `data-url` on `control` replaces the form's action. */
export function submitDecision(form, control) {
  const fields = new FormData(form);
  fields.set("label", control.value);
  const summary = form.querySelector(".decided bdi");
  summary.textContent = "Saving…";
  enqueueRequest(form, "decided", async () => {
    const response = await sendRequest(control.dataset.url ?? form.action, fields);
    const decision = await response.json();
    decisionsByForm.set(form, decision);
    summary.textContent = decision.summary;
  });
  dispatchFormEvent(form, "decided");
}

export function undoDecision(form) {
  enqueueRequest(form, "open", async () => {
    const decision = decisionsByForm.get(form);
    if (!decision) return; // Its request failed.
    await sendRequest(decision.undo_url, { id: decision.id });
    decisionsByForm.delete(form);
  });
  dispatchFormEvent(form, "undone");
}

/** Cancel `event` if requests are queued, and call `repeatAction` once all have succeeded. */
async function deferNavigation(event, repeatAction) {
  if (!lastRequestsByForm.size) return;
  event.preventDefault();
  event.stopImmediatePropagation();
  const initialFailureCount = failureCount;
  while (lastRequestsByForm.size) await lastRequest;
  if (failureCount === initialFailureCount) repeatAction();
}

function handleClick(event) {
  const link = event.target.closest("a[href]");
  if (link && !event.ctrlKey && !event.metaKey) deferNavigation(event, () => link.click());
}

function handleSubmit(event) {
  const form = event.target;
  if (form.matches(".decision")) {
    event.preventDefault();
    submitDecision(form, form.elements.label);
  } else {
    deferNavigation(event, () => form.requestSubmit(event.submitter));
  }
}

document.addEventListener("click", handleClick, { capture: true });
document.addEventListener("submit", handleSubmit, { capture: true });
addEventListener("beforeunload", (event) => {
  if (lastRequestsByForm.size && !isNavigating) event.preventDefault();
});

document.addEventListener("click", ({ target }) => {
  const button = target.closest(".decision button");
  if (!button || button.closest("[hidden]")) return;
  if (button.matches(".undo")) undoDecision(button.form);
  else submitDecision(button.form, button);
});
