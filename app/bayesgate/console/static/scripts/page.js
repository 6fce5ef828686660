// Behaviour shared by every page: form submission, confirmation dialogs and toast messages.

const { keyId } = document.body.dataset;

// The server rejects a request if this ID is not the session's key, as after a sign-in in another tab.
export const REQUEST_HEADERS = { "X-Console-Key": keyId };
export const NETWORK_ERROR_MESSAGE = "The server cannot be reached. Try again.";

const TOAST_TIMEOUT_MS = 4000;
const NAVIGATION_TIMEOUT_MS = 2000;
const DOUBLE_CLICK_INTERVAL_MS = 500;
const DOUBLE_CLICK_RADIUS_PX = 24;
const FLASH_STORAGE_KEY = "flash";

const toast = document.getElementById("toast");
let toastTimer;

/** Show `message`, or hide the toast if it is empty. A toast with a `severity` does not time out. */
export function showToast(message, severity = "") {
  toast.textContent = message;
  toast.className = severity;
  clearTimeout(toastTimer);
  if (!severity) toastTimer = setTimeout(() => (toast.textContent = ""), TOAST_TIMEOUT_MS);
}

export function hideToast() {
  showToast("");
}

/** Replace the content of `element` with the message of `error` and its remedy links. */
export function renderError(error, element) {
  element.textContent = error.message;
  for (const [text, url] of error.links ?? []) {
    const link = document.createElement("a");
    link.textContent = text;
    link.href = url;
    element.append(" ", link);
  }
}

export function showErrorToast(error) {
  showToast("", "error");
  renderError(error, toast);
}

export let isNavigating = false;

/** Open `url`, or reload the page if it is null, and show `flashMessage` after the page loads. */
export function navigateTo(url, flashMessage = "") {
  isNavigating = true;
  sessionStorage.setItem(FLASH_STORAGE_KEY, flashMessage);
  if (url) location.assign(url);
  else location.reload();
}

/** Return an Error for a failed response. Status 401 also reloads, which opens the sign-in page. */
export function handleErrorResponse(status, body) {
  if (status === 401) navigateTo(null, "You were signed out, so nothing was changed.");
  try {
    const { detail, code, links } = JSON.parse(body);
    return Object.assign(new Error(detail), { code, links, status });
  } catch {
    // A body that is not JSON comes from a reverse proxy.
    if (status === 413) return new Error("This is too large for the proxy in front of the server.");
    return new Error(`The request failed with status ${status}. Try again.`);
  }
}

/** Send a GET, or a POST if `payload` (form fields or a File) is given. Throw unless it succeeds. */
export async function sendRequest(url, payload) {
  const options = { headers: REQUEST_HEADERS };
  if (payload) {
    options.method = "POST";
    options.body = payload instanceof File ? payload : new URLSearchParams(payload);
  }
  const response = await fetch(url, options).catch(() => {
    throw new Error(NETWORK_ERROR_MESSAGE);
  });
  if (!response.ok) throw handleErrorResponse(response.status, await response.text());
  return response;
}

export async function fetchText(url) {
  const response = await sendRequest(url);
  return response.text();
}

export function localizeTimes(root) {
  const format = { dateStyle: "medium", timeStyle: "short" };
  for (const time of root.querySelectorAll("time")) {
    time.textContent = new Date(time.dateTime).toLocaleString(undefined, format);
  }
}

export function replaceContent(element, html) {
  element.innerHTML = html;
  localizeTimes(element);
}

let resolveConfirmation; // Resolves the promise of the latest `requestConfirmation` call.

/** Show `question` in a modal dialog, and return a promise of whether the user confirmed it. */
function requestConfirmation(question, buttonText) {
  const dialog = document.getElementById("confirm");
  // The close event fires one frame late, when the dialog may be open for the next question.
  resolveConfirmation?.();
  dialog.onclose = () => {
    if (!dialog.open) resolveConfirmation();
  };
  dialog.querySelector("p").textContent = question;
  dialog.querySelector(".primary").textContent = buttonText;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    resolveConfirmation = () => resolve(dialog.returnValue === "yes");
  });
}

/**
 * POST `form`. If it has a file, that is the body and the other fields are the query string.
 * Return null if the server asks for a confirmation and the user declines.
 */
async function postForm(form, submitter) {
  const fields = new FormData(form, submitter);
  const [file] = form.querySelector("[type=file]")?.files ?? [];
  if (file) return sendRequest(`${form.action}?${new URLSearchParams(fields)}`, file);
  try {
    return await sendRequest(form.action, fields);
  } catch (error) {
    if (error.code !== "confirmation_required") throw error;
    if (!(await requestConfirmation(error.message, form.querySelector("button").textContent))) return null;
    fields.set("confirmed", "yes");
    return sendRequest(form.action, fields);
  }
}

/**
 * Submit `form`, and put the response in the element that its `data-target` selects.
 * Without `data-target`, open the response's Location, or reload the page, unless the response
 * holds further fields that the form must fill in.
 */
async function submitForm(form, submitter) {
  const { confirm: question, successMessage, target: selector, reset } = form.dataset;
  if (question) {
    const isConfirmed = await requestConfirmation(question, form.querySelector("button").textContent);
    if (!isConfirmed) return;
  }
  const response = await postForm(form, submitter);
  if (!response) return;
  if (!selector && response.status === 200) {
    replaceContent(form.querySelector(".required-fields"), await response.text());
    return;
  }
  if (!selector) {
    navigateTo(response.headers.get("Location"), successMessage);
    // Keep the form busy while the next page loads.
    await new Promise((resolve) => setTimeout(resolve, NAVIGATION_TIMEOUT_MS));
    return;
  }
  const container = form.closest(selector) ?? document.querySelector(selector);
  replaceContent(container, await response.text());
  container.scrollIntoView({ block: "nearest" });
  showToast(successMessage ?? "");
  if (reset !== undefined) form.reset();
  container.dispatchEvent(new Event("contentreplaced", { bubbles: true }));
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post" || "nativeSubmit" in form.dataset) return;
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  try {
    await submitForm(form, event.submitter);
  } catch (error) {
    const errorEvent = new CustomEvent("submitfailed", { cancelable: true, detail: error });
    if (form.dispatchEvent(errorEvent)) showErrorToast(error);
  }
  form.ariaBusy = null;
});

// Discard the second click of a double click or tap: the first may have moved another button there.
let previousClick = { timeStamp: -Infinity };
document.addEventListener(
  "click",
  (click) => {
    if (!click.detail || !click.target.closest("button")) return; // `detail` is 0 for the keyboard.
    const distance = Math.hypot(click.clientX - previousClick.clientX, click.clientY - previousClick.clientY);
    const interval = click.timeStamp - previousClick.timeStamp;
    if (distance < DOUBLE_CLICK_RADIUS_PX && interval < DOUBLE_CLICK_INTERVAL_MS) {
      click.preventDefault();
      click.stopImmediatePropagation();
    } else {
      previousClick = click;
    }
  },
  { capture: true },
);

document.addEventListener("click", async ({ target }) => {
  if (target === toast) hideToast();
  if (!target.dataset.copy) return;
  const source = document.getElementById(target.dataset.copy);
  // The Clipboard API requires HTTPS. Over HTTP, the user copies the selection.
  getSelection().selectAllChildren(source);
  await navigator.clipboard?.writeText(source.textContent).then(() => showToast("Copied."), showErrorToast);
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") hideToast();
});

// Tabs share one session cookie, so each tab broadcasts the key ID that it was rendered for.
const sessionChannel = new BroadcastChannel("session");
sessionChannel.onmessage = ({ data: otherKeyId }) => {
  if (keyId && otherKeyId !== keyId) {
    showToast("Another tab has signed in with another key. Reload this page.", "error");
  }
};
if (keyId) sessionChannel.postMessage(keyId);

localizeTimes(document);
showToast(sessionStorage.getItem(FLASH_STORAGE_KEY) ?? "");
sessionStorage.removeItem(FLASH_STORAGE_KEY);
