// The classes' keys, buttons and guide. A key follows from a class's id, so it never moves.

import { call, token } from "./api.js";
import { $, element, write } from "./dom.js";
import { UNSURE } from "./work.js";

const KEYS = [..."1234567890qwertyuiopasdfghjklzxcvbnm,.;'"];
const PLACES = { Comma: ",", Period: ".", Semicolon: ";", Quote: "'" };
const EXAMPLES = 5;

export class Classes {
  /** `choose` is called with the id of a class that is tapped, or found by name. */
  constructor(choose) {
    Object.assign(this, { choose, listed: [], offered: [], examplesKey: `examples ${token.slice(-12)}` });
    $("#find").addEventListener("input", () => this.filter());
    $("#find").addEventListener("keydown", ({ key, target }) => {
      if (key !== "Enter" && key !== "Escape") return;
      if (key === "Enter" && target.value) this.matches()[0]?.click();
      target.value = "";
      target.blur();
      this.filter();
    });
  }

  /** Show a project's classes and instructions. */
  show({ classes, instructions }) {
    write("#instructions", instructions);
    if (JSON.stringify(classes) === JSON.stringify(this.listed)) return;
    this.listed = classes;
    this.offered = classes.filter((each) => each.mergedInto === undefined);
    const buttons = classes.map((each) => {
      const properties = { value: each.id, title: each.description || each.displayName, onclick: () => this.choose(each.id) };
      return heading("button", each, { ...properties, hidden: !this.offered.includes(each) });
    });
    $("#classes").replaceChildren(...buttons);
    $("#classes").classList.toggle("many", classes.length > 20);
    $("#find").hidden = classes.length <= KEYS.length;
  }

  name(label) {
    return label === UNSURE ? "unsure" : (this.listed[label]?.displayName ?? "");
  }

  /** The id of the class whose key was pressed, if any. */
  pressed({ key, code }) {
    // Digits, and the keys of other alphabets, go by their place on the keyboard.
    const digit = /^(?:Digit|Numpad)(\d)$/.exec(code)?.[1];
    const place = /^[^ -~]$/u.test(key) ? (PLACES[code] ?? /^Key(.)$/.exec(code)?.[1]) : undefined;
    const found = this.listed[KEYS.indexOf((digit ?? place ?? key).toLowerCase())];
    return found?.mergedInto ?? found?.id;
  }

  /** The buttons whose names hold what was typed, the shortest first. */
  matches() {
    const typed = $("#find").value.trim().toLowerCase();
    const found = this.offered.filter((each) => each.displayName.toLowerCase().includes(typed));
    return found.sort((a, b) => a.displayName.length - b.displayName.length).map((each) => $("#classes").children[each.id]);
  }

  filter() {
    const found = this.matches();
    for (const button of $("#classes").children) button.hidden = !found.includes(button);
  }

  get examples() {
    return JSON.parse(localStorage.getItem(this.examplesKey)) ?? {};
  }

  /** Keep an answer's close-up as an example of its class, or forget it if the answer is undone. */
  noteExample({ label, thumbnail, open }) {
    const { examples } = this;
    const others = (examples[label] ?? []).filter((each) => each !== thumbnail);
    examples[label] = open || !thumbnail ? others : [thumbnail, ...others].slice(0, EXAMPLES);
    localStorage.setItem(this.examplesKey, JSON.stringify(examples));
  }

  openGuide() {
    const { examples } = this;
    const rows = this.offered.map((each) => {
      const alt = `An example of ${each.displayName}`;
      const own = (examples[each.id] ?? []).map((src) => element("img", { src, alt }));
      const pictures = each.examples.length ? each.examples.map((name) => ownersExample(name, alt)) : own;
      return element("div", {}, heading("dt", each), element("dd", { dir: "auto" }, each.description), element("dd", {}, ...pictures));
    });
    $("#meanings").replaceChildren(...rows);
    $("#guide").showModal();
  }
}

/** One of the pictures that the project's owner gave a class. It fills in when it has loaded. */
function ownersExample(name, alt) {
  const picture = element("img", { alt, className: "given" });
  call("GetClassExample", { name }).then(({ jpeg }) => (picture.src = `data:image/jpeg;base64,${jpeg}`), () => picture.remove());
  return picture;
}

/** An element with a class's key, name and colour. */
function heading(tag, { id, displayName, color }, properties) {
  const key = KEYS[id] ? element("kbd", {}, KEYS[id].toUpperCase()) : "";
  const made = element(tag, properties, key, element("span", { dir: "auto" }, displayName));
  made.style.setProperty("--colour", color);
  return made;
}
