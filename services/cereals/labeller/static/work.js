// One person's sheets and answers. Every change is written to the browser's storage before it is
// sent, and every call can be repeated, so no answer is lost or counted twice.
//
// A sheet is handed in as soon as it is full, or when the person leaves. Undoing an answer after
// that leads to a new revision of the same submission.

import { LEASE_OVER, call, token } from "./api.js";

export const UNSURE = "unsure";
const UNDOABLE = 10;
const AHEAD = 12; // questions in hand, below which another sheet is leased
const RETRY_MS = 1000;
const LEASE = "1800s";
const FINAL = ["LEASE_STALE", "NOT_YOUR_TASK", "ALREADY_SUBMITTED"];

const randomId = () => crypto.getRandomValues(new BigUint64Array(2)).join("-");

export class Work {
  /** `changed` is called after every change, and `refused` with answers that will never count. */
  constructor(person, changed, refused) {
    Object.assign(this, { person, changed, refused, key: `work ${token.slice(-12)} ${person}` });
    this.state = JSON.parse(localStorage.getItem(this.key)) ?? { sheets: [], answered: 0 };
    this.state.tab = randomId();
    this.running = false;
    this.takenOver = false;
    this.inFlight = new Map();
    this.emptyReason = this.sendError = this.leaseError = this.storageError = null;
    // One person's newest tab has the work, or two would answer the same sheet.
    addEventListener("storage", ({ key, newValue }) => {
      if (key !== this.key || !newValue || JSON.parse(newValue).tab === this.state.tab) return;
      Object.assign(this, { takenOver: true, running: false });
      this.changed();
    });
  }

  get questions() {
    return this.state.sheets.flatMap((sheet) => sheet.questions);
  }

  /** The questions still to answer, in order. One that was undone keeps its earlier `label`. */
  get open() {
    return this.questions.filter((question) => question.open);
  }

  /** The answers that can be undone, the latest first. */
  get undoable() {
    const undone = this.open.filter((question) => "label" in question).length;
    return this.questions.filter((question) => !question.open).reverse().slice(0, Math.max(UNDOABLE - undone, 0));
  }

  /** The sheets whose latest revision has not reached the server. */
  get unsent() {
    return this.state.sheets.filter((sheet) => sheet.submission && !sheet.sent);
  }

  /** Whether to lease. A hidden page does not: it may be closing, and could give nothing back. */
  get wantsMore() {
    return this.running && !document.hidden && this.open.length < AHEAD;
  }

  start() {
    this.flush();
    this.running = true;
    this.save();
  }

  answer(question, label, seconds) {
    Object.assign(question, { label, open: false, seconds: (question.seconds ?? 0) + seconds });
    this.state.answered++;
    const sheet = this.sheetOf(question);
    if (!sheet.questions.some((each) => each.open)) this.handIn(sheet);
    this.save();
  }

  undo(question) {
    question.open = true;
    this.state.answered--;
    this.save();
  }

  /** Hand in the sheets that are begun, as when the page is hidden and may never be shown again. */
  flush() {
    if (this.takenOver) return;
    for (const sheet of this.state.sheets) {
      if (sheet.submission || sheet.questions.some((question) => !question.open)) this.handIn(sheet);
    }
    this.save();
    for (const sheet of this.unsent) this.send(sheet); // now, whatever else is in flight
  }

  /** Hand in what is begun, and give the other sheets back for someone else. */
  stop() {
    if (this.takenOver) return;
    this.running = false;
    this.flush();
    for (const sheet of this.state.sheets.filter((each) => !each.submission)) this.giveBack(sheet, "ReleaseLease");
    this.save();
  }

  /** Go on without a question's picture. An answer stays, and an unanswered question goes back. */
  drop(question, error) {
    const sheet = this.sheetOf(question);
    if (!sheet) return;
    if (question.open && !sheet.submission) {
      sheet.questions = sheet.questions.filter((each) => each !== question);
    } else {
      this.state.answered += question.open;
      Object.assign(question, { open: false, lost: true });
    }
    if (sheet.questions.length) {
      if (!sheet.questions.some((each) => each.open)) this.handIn(sheet);
    } else if (LEASE_OVER.includes(error.reason)) this.giveBack(sheet, "ReleaseLease");
    else this.giveBack(sheet, "SkipTask", { reason: "the picture cannot be read" });
    this.save();
  }

  sheetOf(question) {
    return this.state.sheets.find((sheet) => sheet.questions.includes(question));
  }

  /** Make a sheet's next revision. The first fixes its questions; later, an undone one is unsure. */
  handIn(sheet) {
    const before = sheet.submission;
    if (!before) sheet.questions = sheet.questions.filter((question) => !question.open);
    const answers = sheet.questions.map(({ index, label, open }) => ({
      questionIndex: index,
      ...(open || label === UNSURE ? { unsure: true } : { classId: label }),
    }));
    if (JSON.stringify(answers) === JSON.stringify(before?.answers)) return;
    const seconds = sheet.questions.reduce((sum, question) => sum + question.seconds, 0);
    const revision = before ? before.revision + 1 : 0;
    sheet.submission = { ...sheet.lease, answers, revision, annotatorId: this.person, timeSpent: `${seconds.toFixed(3)}s` };
    sheet.sent = false;
  }

  giveBack(sheet, method, fields) {
    this.state.sheets = this.state.sheets.filter((each) => each !== sheet);
    call(method, { ...sheet.lease, ...fields }).catch(() => {}); // or else the lease runs out
  }

  /** Store the work, less the sheets that are finished with, and start the calls that it needs. */
  save() {
    if (this.takenOver) return;
    const needed = new Set([...this.open, ...this.undoable]);
    this.state.sheets = this.state.sheets.filter((sheet) => !sheet.sent || sheet.questions.some((each) => needed.has(each)));
    try {
      localStorage.setItem(this.key, JSON.stringify(this.state));
      this.storageError = null;
    } catch (error) {
      this.storageError = error;
    }
    this.changed();
    this.repeat("sending", () => this.unsent.length, () => this.sendAll());
    this.repeat("leasing", () => this.wantsMore, () => this.lease());
  }

  /** Do `step` while it is `needed`, in one loop for each name. A step that fails is waited after. */
  async repeat(name, needed, step) {
    if (this[name]) return;
    this[name] = true;
    while (!this.takenOver && needed()) {
      if (!(await step())) await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
    this[name] = false;
  }

  async sendAll() {
    return (await Promise.all(this.unsent.map((sheet) => this.send(sheet)))).every(Boolean);
  }

  /** Send a sheet's latest revision, unless that is on its way; returns whether it arrived. */
  send(sheet) {
    const { submission } = sheet;
    if (!this.inFlight.has(submission)) {
      this.inFlight.set(submission, this.submit(sheet, submission).finally(() => this.inFlight.delete(submission)));
    }
    return this.inFlight.get(submission);
  }

  async submit(sheet, submission) {
    this.sendError = await call("SubmitAnnotation", submission).then(() => null, (error) => error);
    if (FINAL.includes(this.sendError?.reason)) {
      this.refused(this.sendError);
      this.sendError = null;
    }
    const sent = !this.sendError;
    if (sent && sheet.submission === submission) sheet.sent = true;
    this.save();
    return sent;
  }

  async lease() {
    await this.sendAll(); // first, since leasing may end an expired lease that they are on
    if (this.sendError?.reason) return false; // more answers would be refused too
    if (!this.wantsMore) return true;
    this.state.requestId ??= randomId();
    this.save();
    const request = { maxTasks: 1, taskTypes: ["TASK_TYPE_QUESTIONS"], leaseDuration: LEASE, requestId: this.state.requestId };
    let tasks = [];
    try {
      ({ tasks, emptyReason: this.emptyReason } = await call("LeaseTasks", request));
      this.leaseError = this.state.requestId = null;
    } catch (error) {
      this.leaseError = error;
    }
    for (const task of tasks) this.take(task);
    if (this.running) this.save();
    else this.stop();
    return tasks.length > 0;
  }

  /** Add a leased sheet. One that is in hand already had expired, and goes on under its new lease. */
  take({ name, lease: { token: leaseToken }, questions }) {
    const held = this.state.sheets.find((sheet) => sheet.lease.name === name && !sheet.sent);
    if (held) {
      held.lease.leaseToken = leaseToken;
      held.submission &&= { ...held.submission, leaseToken };
    } else {
      const asked = questions.map((question, index) => ({ ...question, task: name, index, open: true }));
      this.state.sheets.push({ lease: { name, leaseToken }, questions: asked });
    }
  }
}
