// Making elements. Text is only ever added as text.

export const $ = (selector) => document.querySelector(selector);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Set an element's text if it differs, so that screen readers hear only what is new. */
export function write(selector, text) {
  if ($(selector).textContent !== text) $(selector).textContent = text;
}

export const plural = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
