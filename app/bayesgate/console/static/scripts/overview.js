// Shows the figures of a bar under its chart, because a touch screen displays no SVG tooltip.

for (const eventType of ["pointerover", "click"]) {
  document.addEventListener(eventType, ({ target }) => {
    const bar = target.closest(".daily g");
    if (bar) bar.closest("figure").querySelector(".day-figures").textContent = bar.querySelector("title").textContent;
  });
}
