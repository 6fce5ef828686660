// File selection, preview and upload. The form's fields are the only read options. The server
// returns a preview whose upload URLs encode those options, and any change to a field hides that
// preview, so an upload always matches the preview that was displayed.

import {
  NETWORK_ERROR_MESSAGE,
  REQUEST_HEADERS,
  handleErrorResponse,
  hideToast,
  navigateTo,
  replaceContent,
  sendRequest,
  showErrorToast,
} from "./page.js";

const MAX_AUTO_PREVIEW_BYTES = 20e6; // A larger file is sent again only on request.
const MAX_FILE_NAME_LENGTH = 200;
const TYPING_DEBOUNCE_MS = 600;

const form = document.getElementById("file-form");
const preview = document.getElementById("preview");
const progressPanel = document.getElementById("upload-progress");
const dropzone = form.querySelector(".dropzone");
const modelNameInput = form.elements.model; // Present only for a new model.
let hasCustomName = false;
let selectedFile;
let activeRequest;
let debounceTimer;

/** POST the selected file to `url` with XMLHttpRequest, because fetch reports no upload progress. */
function postFile(url, statusText) {
  const [caption, progressBar] = progressPanel.children;
  const request = new XMLHttpRequest();
  activeRequest = request;
  request.open("POST", url);
  for (const [name, value] of Object.entries(REQUEST_HEADERS)) request.setRequestHeader(name, value);
  request.setRequestHeader("Content-Type", "application/octet-stream");
  request.upload.onprogress = ({ loaded, total }) => {
    if (total) progressBar.value = loaded / total;
  };
  request.upload.onload = () => progressBar.removeAttribute("value");
  request.onloadend = () => (progressPanel.hidden = true);
  hideToast();
  caption.textContent = statusText;
  progressPanel.hidden = false;
  return new Promise((resolve, reject) => {
    request.onload = () => {
      if (request.status < 300) resolve(request);
      else reject(handleErrorResponse(request.status, request.response));
    };
    request.onerror = () => reject(new Error(NETWORK_ERROR_MESSAGE));
    request.send(selectedFile);
  });
}

function invalidatePreview() {
  clearTimeout(debounceTimer);
  activeRequest?.abort();
  preview.classList.add("stale");
}

async function loadPreview() {
  invalidatePreview();
  if (!selectedFile) return;
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  query.set("file", [...selectedFile.name].slice(0, MAX_FILE_NAME_LENGTH).join(""));
  const { response } = await postFile(`${form.action}?${query}`, "Reading the file…");
  const focusedElement = document.activeElement;
  const wereOptionsOpen = preview.querySelector("#file-options")?.open;
  replaceContent(preview, response);
  preview.classList.remove("stale");
  preview.querySelector("#file-options").open ||= wereOptionsOpen;
  if (modelNameInput && !hasCustomName) {
    modelNameInput.value = preview.querySelector("[data-model]").dataset.model;
  }
  if (!focusedElement.isConnected && focusedElement.name) form.elements[focusedElement.name]?.focus();
}

async function uploadSamples(url) {
  form.inert = true;
  try {
    const request = await postFile(url, "Storing the samples…");
    navigateTo(request.getResponseHeader("Location"));
  } catch (error) {
    form.inert = false;
    throw error;
  }
}

function selectFile(file) {
  if (!file) return;
  selectedFile = file;
  document.getElementById("file-name").textContent = file.name;
  document.body.classList.add("has-file");
  preview.replaceChildren();
  if (modelNameInput && !hasCustomName) modelNameInput.value = "";
  loadPreview().catch(showErrorToast);
}

async function selectExample(url, fileName) {
  const response = await sendRequest(url);
  selectFile(new File([await response.blob()], fileName));
}

function handleFieldChange(field) {
  if (field === modelNameInput) hasCustomName = Boolean(modelNameInput.value);
  // Only one column can be the label or the ID, so remove the role from any other column.
  if (field.matches(".role") && ["label", "id"].includes(field.value)) {
    for (const otherField of form.querySelectorAll(".role")) {
      if (otherField !== field && otherField.value === field.value) otherField.value = "";
    }
  }
  invalidatePreview();
  const delayMs = field.matches("input") ? TYPING_DEBOUNCE_MS : 0;
  if (selectedFile?.size <= MAX_AUTO_PREVIEW_BYTES && (field !== modelNameInput || hasCustomName)) {
    debounceTimer = setTimeout(() => loadPreview().catch(showErrorToast), delayMs);
  }
}

form.addEventListener("input", ({ target }) => {
  if (target.type !== "file") handleFieldChange(target);
});

form.querySelector("[type=file]").addEventListener("change", ({ target }) => {
  selectFile(target.files[0]);
  target.value = ""; // Otherwise selecting the same file after editing it fires no change event.
});

form.addEventListener("submit", (event) => {
  event.preventDefault();
  loadPreview().catch(showErrorToast);
});

form.addEventListener("click", async ({ target }) => {
  const button = target.closest("button");
  const { exampleUrl, uploadUrl, field: fieldName } = button?.dataset ?? {};
  try {
    if (exampleUrl) await selectExample(exampleUrl, button.value);
    if (uploadUrl) await uploadSamples(uploadUrl);
    if (fieldName) {
      form.elements[fieldName].value = button.value;
      handleFieldChange(form.elements[fieldName]);
      await loadPreview();
    }
  } catch (error) {
    showErrorToast(error);
  }
});

for (const eventType of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(eventType, (event) => {
    if (!event.dataTransfer.types.includes("Files") || event.target.matches?.("#import input")) return;
    event.preventDefault();
    dropzone.classList.toggle("drag-over", eventType === "dragover");
    if (eventType === "drop" && !form.inert) selectFile(event.dataTransfer.files[0]);
  });
}
