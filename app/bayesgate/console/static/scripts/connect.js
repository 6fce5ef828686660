// Completes the server's URL in the example code. Behind a proxy, only the browser knows the origin.

function renderOrigins() {
  for (const element of document.querySelectorAll(".origin")) element.textContent = location.origin;
}

document.addEventListener("contentreplaced", renderOrigins);
renderOrigins();
