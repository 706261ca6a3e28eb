// The question page: shows the first open question, and turns keys and taps into answers.

import { call, remembered } from "./api.js";
import { Classes } from "./classes.js";
import { $, element, write } from "./dom.js";
import { followModel } from "./model.js";
import { Pictures } from "./pictures.js";
import { Viewer } from "./viewer.js";
import { UNSURE, Work } from "./work.js";

const IDLE_MS = 60_000;
const PROJECT_MS = 10_000;
const NOTICE_MS = 15_000;
const ZOOM = 1.5;
const DECODED_AHEAD = 4;
const NO_QUESTIONS = {
  EMPTY_REASON_ALL_LEASED: ["Waiting for more questions", "Other people hold all that there are. This page goes on by itself."],
  EMPTY_REASON_AWAITING_APPROVAL: ["Waiting for approval", "The project's owner has yet to approve the next questions. This page goes on by itself."],
  EMPTY_REASON_LEASE_LIMIT: ["Your team holds all the tasks that it may", "This page goes on when some are handed in."],
  EMPTY_REASON_CAMPAIGN_OVER: ["That was the last question", "The project has spent its budget, or reached its goal. Thank you."],
  EMPTY_REASON_SUSPENDED: ["Your work is on hold", "You get no questions until the project's owner has looked at your answers."],
};

const viewer = new Viewer($("#close canvas"), $("#whole canvas"));
const classes = new Classes(answer);
const pictures = new Pictures(render, (question, error) => work.drop(question, error));
const paces = [];
let work, shown, shownAt, idleTimer, projectError, activity, notice;

function answer(label) {
  if (!shown) return;
  const question = shown;
  const seconds = Math.min(performance.now() - shownAt, IDLE_MS) / 1000;
  question.thumbnail ??= viewer.thumbnail();
  paces.push(seconds);
  work.answer(question, label, seconds);
  buttonOf(label)?.animate({ backgroundColor: ["#f2b134", "#f2b13400"] }, 450);
  setTimeout(() => classes.noteExample(question), 60); // once the next picture is on screen
}

function undo() {
  const [question] = work?.running ? work.undoable : [];
  if (!question || question.lost) return;
  work.undo(question);
  classes.noteExample(question);
}

function keep() {
  if (shown && "label" in shown) answer(shown.label);
}

function brighten() {
  $("#brighten").ariaPressed = viewer.brighten = !viewer.brighten;
  viewer.draw();
}

function buttonOf(label) {
  return label === UNSURE ? $("#unsure") : $("#classes").children[label];
}

/** Bring the page in line with the work. */
function render() {
  const [open, undoable] = work?.running ? [work.open, work.undoable] : [[], []];
  pictures.keep([...open, ...undoable], [...open.slice(0, DECODED_AHEAD), ...undoable.slice(0, 2)]);
  const curtain = whyNoQuestion(open[0]);
  showQuestion(curtain ? null : open[0]);
  $("#curtain").hidden = !curtain;
  $("#close").inert = $("#whole").inert = Boolean(curtain);
  write("#curtain h1", curtain?.[0] ?? "");
  write("#curtain p", curtain?.[1] ?? "");
  $("#resume").hidden = !work || work.running;
  if (work) showAnswers(undoable);
  const trouble = whatIsWrong(Boolean(curtain));
  $("#trouble").hidden = !trouble;
  write("#trouble", trouble ?? "");
}

/** The heading and text to show in place of a question, or nothing if it can be shown. */
function whyNoQuestion(question) {
  if (projectError?.reason === "BAD_TOKEN") {
    return ["This link does not work", "Open the whole link that you were given, or ask the project's owner for a new one."];
  }
  if (!work) return ["Starting", ""];
  if (work.takenOver) return ["Your questions are in another tab", "Nothing is lost."];
  if (!work.running) return ["Paused", `${work.unsent.length ? "Your answers are being sent" : "Your answers are saved"}. Press any key to go on.`];
  if (work.sendError?.reason === "ANNOTATOR_SUSPENDED") return NO_QUESTIONS.EMPTY_REASON_SUSPENDED;
  if (question && pictures.of(question) && classes.listed.length) return null;
  const error = question ? (pictures.error ?? projectError) : (work.sendError ?? work.leaseError);
  if (error) return [error.reason ? "The server refuses" : "Reconnecting", `Your answers are kept in this browser, and this page goes on by itself. The cause: ${error.message}.`];
  if (question) return ["Loading the picture", ""];
  const doing = activity ? `${activity[0].toUpperCase()}${activity.slice(1)}.` : "They come by themselves, when the project has chosen them.";
  return NO_QUESTIONS[work.emptyReason] ?? ["Choosing the next questions", doing];
}

function whatIsWrong(curtained) {
  if (work?.storageError) return "This browser's storage is full. Keep the page open until it says Saved.";
  if (work?.sendError && !curtained) return `Not sent yet: ${work.sendError.message}. Go on; your answers are kept in this browser.`;
  return notice;
}

function showQuestion(question) {
  if (question === shown) return;
  shown = question;
  shownAt = performance.now();
  const undone = Boolean(question) && "label" in question;
  $("#desk").classList.toggle("undone", undone);
  $("#desk [aria-current]")?.removeAttribute("aria-current");
  $("#keep").hidden = !undone;
  if (!question) return $("#stage").removeAttribute("data-point");
  const { picture, x, y } = question;
  viewer.show(pictures.of(question), x, y);
  $("#stage").dataset.point = [picture.sourceSha256, picture.sourceY + y, picture.sourceX + x].join(" ");
  write("#prompt", undone ? `Undone. You had said ${classes.name(question.label)}` : "What is at the centre?");
  if (undone) {
    write("#keep span", `Keep ${classes.name(question.label)}`);
    buttonOf(question.label)?.setAttribute("aria-current", "true");
  }
  stayAwake();
}

function showAnswers(undoable) {
  write("#count", work.state.answered.toLocaleString("en"));
  write("#count-unit", work.state.answered === 1 ? "answer" : "answers");
  const recent = paces.slice(-20);
  const pace = recent.length > 2 ? `${(recent.reduce((a, b) => a + b) / recent.length).toFixed(1)} s each` : "";
  for (const place of ["#pace", "#side-pace"]) write(place, pace);
  write("#saved", work.unsent.length ? (work.sendError ? "Not sent" : "Saving") : work.state.answered ? "Saved" : "");
  write("#undo span", undoable.length ? `Undo ${classes.name(undoable[0].label)}` : "Undo");
  $("#desk").classList.toggle("practised", work.state.answered >= 10);
  $("#undo").ariaDisabled = !undoable.length;
  const names = undoable.map(({ label }) => classes.name(label));
  const listed = JSON.stringify([work.state.answered, names]);
  if ($("#trail").dataset.listed === listed) return;
  $("#trail").dataset.listed = listed;
  const items = undoable.map(({ thumbnail }, index) =>
    element("li", { title: names[index] }, element("img", { src: thumbnail, alt: "" }), element("div", { className: "clipped", dir: "auto" }, names[index])),
  );
  $("#trail").replaceChildren(...items);
}

/** Put off the pause, which hands in a sheet that is begun and frees the rest for others. */
function stayAwake() {
  clearTimeout(idleTimer);
  idleTimer = setTimeout(() => (shown ? work.stop() : stayAwake()), IDLE_MS);
}

function resume() {
  if (work.takenOver) location.reload();
  else work.start();
}

function begin(person) {
  work?.stop();
  write("#person", person);
  work = new Work(person, render, ({ message }) => {
    notice = `Your last answers came too late to count: ${message}.`;
    setTimeout(() => render((notice = null)), NOTICE_MS);
  });
  work.start();
}

function askName() {
  $("#welcome input").value = remembered("person");
  $("#welcome").showModal();
}

function onKey(event) {
  const { key, target } = event;
  if ($("dialog[open]")) return key === "?" && $("#guide").close();
  if (key === "Enter" && event.repeat) return event.preventDefault(); // held on a class's button
  if (target.matches("input") || !work || event.isComposing) return;
  const command = (event.ctrlKey || event.metaKey) && key === "z" ? undo : commandFor(event);
  if (!command) return;
  event.preventDefault();
  if (!event.repeat) command(); // a key that is held down must not answer unseen questions
}

function commandFor(event) {
  const { key } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return null;
  if (!work.running) return key.length === 1 || key === "Backspace" ? resume : null;
  const commands = {
    " ": () => answer(UNSURE), Backspace: undo, ArrowLeft: undo, ArrowRight: keep,
    "+": () => viewer.zoomBy(ZOOM), "=": () => viewer.zoomBy(ZOOM), ArrowUp: () => viewer.zoomBy(ZOOM),
    "-": () => viewer.zoomBy(1 / ZOOM), ArrowDown: () => viewer.zoomBy(1 / ZOOM),
    "*": brighten, "?": () => classes.openGuide(), "/": () => $("#find").focus(),
  };
  const classId = classes.pressed(event);
  // With Shift, a digit's key may be a command: * on an English keyboard, or = on a German one.
  if (commands[key] && (event.shiftKey || classId === undefined)) return commands[key];
  return classId === undefined ? null : () => answer(classId);
}

async function followProject() {
  projectError = await call("GetProject").then((project) => classes.show(project), (error) => error);
  if (!work && !projectError && !$("#welcome").open) remembered("person") ? begin(remembered("person", remembered("person"))) : askName();
  render();
  setTimeout(followProject, projectError ? 1000 : PROJECT_MS);
}

const clicks = {
  "#unsure": () => answer(UNSURE), "#undo": undo, "#keep": keep, "#resume": resume, "#person": askName,
  "#zoom-in": () => viewer.zoomBy(ZOOM), "#zoom-out": () => viewer.zoomBy(1 / ZOOM), "#brighten": brighten,
  "#open-guide": () => classes.openGuide(),
  "#open-side": () => ($("#open-side").ariaExpanded = $("main").classList.toggle("side-open")),
};
for (const [selector, action] of Object.entries(clicks)) $(selector).addEventListener("click", action);
$("#welcome").addEventListener("close", () => {
  // The API takes only printable names, and would refuse every answer given under another.
  const person = $("#welcome input").value.replace(/[^\p{L}\p{M}\p{N}\p{P}]+/gu, " ").trim();
  if (person && person !== work?.person) begin(remembered("person", person));
  else if (!work) askName();
});
addEventListener("keydown", onKey);
for (const type of ["keydown", "pointerdown", "wheel"]) addEventListener(type, stayAwake, { passive: true });
addEventListener("visibilitychange", () => (document.hidden ? work?.flush() : work?.save()));
addEventListener("pagehide", () => work?.stop());
followProject();
followModel((doing) => render((activity = doing)));
