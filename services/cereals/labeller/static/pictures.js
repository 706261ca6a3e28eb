// Questions' pictures, fetched and decoded before their turn, so that a key never waits for one.

import { LEASE_OVER, readPicture } from "./api.js";

const FETCHES = 2; // at a time
const RETRY_MS = 1000;
const GONE = [...LEASE_OVER, "IMAGE_UNREADABLE"];

export class Pictures {
  /** `changed` is called when a picture arrives, and `gone` with a question that will have none. */
  constructor(changed, gone) {
    Object.assign(this, { changed, gone, entries: new Map(), fetching: 0, error: null });
  }

  /** A question's decoded picture, if it is ready. */
  of(question) {
    return this.entries.get(question)?.bitmap;
  }

  /** Hold the files of `wanted`, fetched in that order, and the pixels of `near` alone. */
  keep(wanted, near) {
    for (const [question, entry] of this.entries) {
      if (!near.includes(question)) entry.bitmap = entry.bitmap?.close();
      if (!wanted.includes(question)) this.entries.delete(question);
    }
    for (const question of wanted) {
      const entry = this.entries.get(question) ?? this.entries.set(question, {}).get(question);
      if (entry.busy || question.lost) continue;
      if (!entry.file && this.fetching < FETCHES) this.fetch(question, entry);
      else if (entry.file && !entry.bitmap && near.includes(question)) this.decode(question, entry);
    }
  }

  async fetch(question, entry) {
    entry.busy = true;
    this.fetching++;
    try {
      entry.file = await readPicture(question);
      this.error = null;
    } catch (error) {
      if (GONE.includes(error.reason)) this.gone(question, error);
      else {
        this.error = error;
        this.changed();
        await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      }
    }
    entry.busy = false;
    this.fetching--;
    this.changed();
  }

  async decode(question, entry) {
    entry.busy = true;
    entry.bitmap = await createImageBitmap(entry.file).catch((error) => this.gone(question, error));
    entry.busy = false;
    this.changed();
  }
}
