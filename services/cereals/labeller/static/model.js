// The owner's panel: the model's mIoU, its curve, and its prediction on a few images.

import { get } from "./api.js";
import { $, element, plural, write } from "./dom.js";

const POLL_MS = 2000;
const PREVIEW_MS = 20_000;
const PREVIEW_SHARE = 0.15; // of the scorer's time at most, since choosing questions needs it too
const points = (fraction) => (100 * fraction).toFixed(1);

/** Keep the panel up to date, and pass on what the project is doing. Other vendors have none. */
export async function followModel(doing) {
  let [previewed, previewsDue] = [null, 0];
  for (;;) {
    const progress = document.hidden ? undefined : await get("/progress").catch(() => undefined);
    if (progress === null) return;
    if (progress) {
      doing(progress.activity);
      showProgress(progress);
      const now = performance.now();
      if (progress.model !== previewed && now > previewsDue) {
        [previewed, previewsDue] = [progress.model, Infinity];
        get("/previews", { signal: null })
          .then(showPreviews, () => (previewed = null))
          .then(() => (previewsDue = now + Math.max(PREVIEW_MS, (performance.now() - now) / PREVIEW_SHARE)));
      }
    }
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}

function showProgress({ model, miou, interval, answers, history, plateau }) {
  $("#model").hidden = false;
  $("#model").dataset.answers = answers;
  write("#miou", miou === null ? "–" : `${points(miou)}%`);
  write("#interval", interval ? `mIoU, likely ${points(interval[0])} to ${points(interval[1])}` : "mIoU");
  const measured = miou === null ? " Its score comes after about a hundred." : "";
  write("#model-note", model ? `Trained on ${plural(answers, "answer")}.${measured}` : "The first model comes after your first answers.");
  $("#plateau").hidden = !plateau;
  $("#open-side").classList.toggle("news", plateau);
  $("#curve").toggleAttribute("hidden", history.length < 2);
  if (history.length > 1) drawCurve(history);
}

/** Draw rows of answers, mIoU and its interval as a line in a band. */
function drawCurve(history) {
  const most = Math.max(1, ...history.map(([answers]) => answers));
  // The first intervals are so wide that they would flatten the line, so they are cut off.
  const shown = [...history.map((row) => row[1]), ...history.at(-1).slice(2)];
  const low = Math.floor(10 * Math.min(...shown)) / 10;
  const high = Math.max(Math.ceil(10 * Math.max(...shown)) / 10, low + 0.1);
  const line = (column) => history.map((row) => `${(100 * row[0]) / most},${(100 * (high - row[column])) / (high - low)}`);
  $("#curve polyline").setAttribute("points", line(1).join(" "));
  $("#curve polygon").setAttribute("points", [...line(2), ...line(3).reverse()].join(" "));
  write("#curve-low", `${Math.round(100 * low)}%`);
  write("#curve-high", `${Math.round(100 * high)}%`);
}

function showPreviews(previews) {
  const buttons = previews.map((each, index) => {
    const onclick = () => {
      $("#enlarged > div").replaceChildren(preview(each, each.names.length));
      $("#enlarged").showModal();
    };
    return element("button", { onclick, ariaLabel: `Enlarge prediction ${index + 1}` }, preview(each, 4));
  });
  $("#previews").replaceChildren(...buttons);
}

/** A photo under its predicted classes, the largest `named` of them with their names. */
function preview({ photo, overlay, names, shape }, named) {
  const labels = names.slice(0, named).map(({ name, x, y }) => {
    const label = element("span", { dir: "auto" }, name);
    Object.assign(label.style, { left: `${100 * x}%`, top: `${100 * y}%`, transform: `translate(${-100 * x}%, ${-100 * y}%)` });
    return label;
  });
  const made = element("div", { className: "preview" }, ...[photo, overlay].map((src) => element("img", { src, alt: "" })), ...labels);
  made.style.setProperty("--shape", shape);
  return made;
}
