// Polls a training job's progress, and reloads the page when the job finishes.

import { hideToast, navigateTo, sendRequest, showErrorToast } from "./page.js";

const POLL_INTERVAL_MS = 300;
const RETRY_DELAY_MS = 3000;

const progressBar = document.querySelector("[data-job-url]");

async function pollJob() {
  try {
    const response = await sendRequest(progressBar.dataset.jobUrl);
    const job = await response.json();
    if (job.finished) {
      navigateTo(null, job.message);
      return;
    }
    hideToast();
    progressBar.value = job.progress;
    document.getElementById("state").textContent =
      job.state === "queued" ? "Queued" : `${Math.round(100 * job.progress)}% done`;
    setTimeout(pollJob, POLL_INTERVAL_MS);
  } catch (error) {
    showErrorToast(error);
    setTimeout(pollJob, RETRY_DELAY_MS);
  }
}

if (progressBar) pollJob();
