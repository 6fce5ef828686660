// The threshold sliders. A slider's value is an index into `thresholds`, whose last element, null,
// disables blocking. The server computes the effect, with the code that classifies live posts.

import { fetchText, replaceContent, showErrorToast } from "./page.js";

const SNAP_DISTANCE = 0.005; // Half of the spacing between thresholds.

/** Format `threshold` as a percentage, with three decimals above 99%, where thresholds cluster. */
function formatThreshold(threshold) {
  return threshold.toLocaleString("en", { style: "percent", maximumFractionDigits: threshold > 0.99 ? 3 : 1 });
}

function initializeSliders(form) {
  const thresholds = JSON.parse(form.dataset.sliderValues);
  const [reviewSlider, blockSlider] = form.querySelectorAll("[type=range]");
  const plot = form.querySelector(".plot");
  const effectPanel = document.getElementById("effect");

  /** Return the x coordinate of `slider` on the plot, from 0 to 1. */
  const getPosition = (slider) => thresholds[slider.valueAsNumber] ?? 1;
  const buildQuery = () => `review_at=${form.elements.review_at.value}&block_at=${form.elements.block_at.value}`;

  function renderThreshold(action, slider, regionEnd) {
    const threshold = thresholds[slider.valueAsNumber];
    const valueText = threshold === null ? "nothing is blocked" : formatThreshold(threshold);
    form.querySelector(`[data-threshold=${action}]`).value = valueText;
    slider.ariaValueText = valueText;
    const position = getPosition(slider);
    const [region, line] = plot.querySelectorAll(`.${action}`);
    region.setAttribute("x", position);
    region.setAttribute("width", regionEnd - position);
    line.setAttribute("x1", position);
    line.setAttribute("x2", position);
  }

  function renderThresholds() {
    renderThreshold("review", reviewSlider, getPosition(blockSlider));
    renderThreshold("block", blockSlider, 1);
  }

  /** Fetch the effect, one request at a time, until it matches the sliders' current values. */
  async function refreshEffect() {
    if (effectPanel.ariaBusy) return;
    effectPanel.ariaBusy = "true";
    try {
      let query;
      while (query !== buildQuery()) {
        query = buildQuery();
        replaceContent(effectPanel, await fetchText(`${form.dataset.effectUrl}?${query}`));
      }
    } catch (error) {
      effectPanel.replaceChildren();
      showErrorToast(error);
    }
    effectPanel.ariaBusy = null;
  }

  function handleSliderChange(slider) {
    reviewSlider.value = Math.min(reviewSlider.value, thresholds.length - 2); // Review cannot be null.
    const isOrdered = reviewSlider.valueAsNumber <= blockSlider.valueAsNumber;
    // The field of a slider that has not moved keeps its saved value, which may be automatic.
    for (const movedSlider of isOrdered ? [slider] : [reviewSlider, blockSlider]) {
      movedSlider.value = slider.value;
      form.elements[movedSlider.dataset.field].value = thresholds[slider.valueAsNumber] ?? "never";
    }
    renderThresholds();
    refreshEffect();
  }

  plot.addEventListener("pointerdown", (downEvent) => {
    if (downEvent.pointerType === "touch") return; // A touch on the chart scrolls the page.
    const bounds = plot.querySelector(".hit-area").getBoundingClientRect();
    const getPointerPosition = (event) => (event.clientX - bounds.left) / bounds.width;
    const midpoint = (getPosition(reviewSlider) + getPosition(blockSlider)) / 2;
    const slider = getPointerPosition(downEvent) < midpoint ? reviewSlider : blockSlider;
    plot.onpointermove = (moveEvent) => {
      const minThreshold = getPointerPosition(moveEvent) - SNAP_DISTANCE;
      slider.value = thresholds.findIndex((threshold) => (threshold ?? Infinity) >= minThreshold);
      handleSliderChange(slider);
    };
    plot.onlostpointercapture = () => (plot.onpointermove = null);
    plot.setPointerCapture(downEvent.pointerId);
  });
  form.addEventListener("input", ({ target }) => handleSliderChange(target));
  renderThresholds();
}

const thresholdsForm = document.getElementById("thresholds");
if (thresholdsForm) initializeSliders(thresholdsForm);
