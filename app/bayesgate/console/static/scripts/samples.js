// Loads further pages of the sample list, and refreshes its counts after each change to a sample.

import { fetchText, localizeTimes, replaceContent, showErrorToast } from "./page.js";

const sampleList = document.getElementById("samples");
const nextPagePanel = document.getElementById("next-page");
const matchesPanel = document.getElementById("matches");
const pageSize = Number(sampleList.dataset.pageSize);

async function fetchPage(url) {
  const page = new DOMParser().parseFromString(await fetchText(url), "text/html");
  localizeTimes(page);
  return page;
}

/** Load pages until the list has `rowCount` rows. One request scans a bounded number of samples. */
async function loadRows(rowCount) {
  if (nextPagePanel.ariaBusy) return;
  nextPagePanel.ariaBusy = "true";
  try {
    while (sampleList.children.length < rowCount) {
      const link = nextPagePanel.querySelector("a");
      if (!link) break;
      link.textContent = "Looking…";
      const page = await fetchPage(link.href);
      sampleList.append(...page.getElementById("samples").children);
      nextPagePanel.replaceChildren(...page.getElementById("next-page").children);
    }
  } catch (error) {
    showErrorToast(error);
    nextPagePanel.querySelector("a").textContent = "Try again";
  }
  nextPagePanel.ariaBusy = null;
}

async function refreshMatchCount() {
  if (matchesPanel) replaceContent(matchesPanel, await fetchText(matchesPanel.dataset.sourceUrl));
}

async function refreshCounts() {
  const page = await fetchPage(location.href);
  for (const element of document.querySelectorAll("[data-refresh]")) {
    element.replaceWith(page.getElementById(element.id) ?? element);
  }
  await refreshMatchCount();
}

nextPagePanel.addEventListener("click", async (event) => {
  if (!event.target.matches("a")) return;
  event.preventDefault();
  const previousRowCount = sampleList.children.length;
  await loadRows(previousRowCount + pageSize);
  sampleList.children[previousRowCount]?.querySelector("[name^=label]").focus();
});

function isUnchanged(control) {
  if (control.type === "checkbox") return control.checked === control.defaultChecked;
  return control.selectedOptions?.[0].defaultSelected ?? control.value === control.defaultValue;
}

// An arrow key changes a <select> immediately, so a change only reveals the Save button.
sampleList.addEventListener("input", ({ target }) => {
  target.form.querySelector("button").hidden = [...target.form.querySelectorAll("[name^=label]")].every(isUnchanged);
});

loadRows(pageSize);

// Refreshes are chained, so that an older response cannot overwrite a newer one.
let latestRefresh = refreshMatchCount().catch(showErrorToast);

sampleList.addEventListener("contentreplaced", ({ target: row }) => {
  const isDeleted = !row.children.length;
  const rowToFocus = isDeleted ? row.nextElementSibling : row;
  rowToFocus?.querySelector("[name^=label]").focus();
  if (isDeleted) row.remove();
  latestRefresh = latestRefresh.then(refreshCounts).catch(showErrorToast);
});
