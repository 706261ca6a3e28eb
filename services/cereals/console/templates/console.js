// Every page works without this script. It adds the sign-in link, live figures and conveniences.

function signInFromLink() {
  const form = document.querySelector("#sign-in");
  if (!form || !location.hash) return;
  form.token.value = decodeURIComponent(location.hash.slice(1));
  history.replaceState(null, "", location.pathname);
  form.submit();
}

async function refresh() {
  if (!document.hidden && getSelection().isCollapsed) {
    const reply = await fetch(location.href).catch(() => null);
    if (reply?.status === 401) return location.reload();
    const page = new DOMParser().parseFromString(reply?.ok ? await reply.text() : "", "text/html");
    const [main, fresh] = [document, page].map((each) => each.querySelector("main"));
    document.querySelector("#stale").hidden = Boolean(fresh);
    if (fresh && fresh.innerHTML !== main.innerHTML) main.replaceWith(fresh);
  }
  setTimeout(refresh, 5000);
}

async function explainMissingPicture({ target }) {
  const frame = target.closest?.(".frame");
  if (!frame) return;
  target.remove();
  if (frame.querySelector(".missing")) return;
  const note = frame.appendChild(document.createElement("p"));
  note.className = "missing";
  const reply = await fetch(target.getAttribute("href")).catch(() => null);
  const cause = reply && ![200, 401].includes(reply.status) ? await reply.text() : "reload the page";
  note.textContent = `Not shown: ${cause}`;
}

// The Photo, Blend or Overlay choice lasts from page to page.
function rememberOverlay({ target }) {
  if (target.name === "overlay") localStorage.setItem("overlay", target.id);
}

// A click on one of an image's pictures chooses that pixel.
function chooseSpot({ target, clientX, clientY }) {
  const picture = target.closest?.(".spots svg.picture");
  if (!picture) return;
  const point = new DOMPoint(clientX, clientY).matrixTransform(picture.getScreenCTM().inverse());
  const [{ width, height }, address] = [picture.viewBox.baseVal, new URL(location)];
  if (point.x < 0 || point.y < 0 || point.x >= width || point.y >= height) return;
  for (const axis of "xy") address.searchParams.set(axis, Math.floor(point[axis]) + Number(picture.dataset[axis]));
  location.replace(address);
}

addEventListener("click", chooseSpot);
addEventListener("change", rememberOverlay);
addEventListener("error", explainMissingPicture, true);
addEventListener("hashchange", signInFromLink);
addEventListener("DOMContentLoaded", () => {
  signInFromLink();
  document.getElementById(localStorage.getItem("overlay"))?.click();
  if (document.querySelector("#stale")) setTimeout(refresh, 5000);
});
