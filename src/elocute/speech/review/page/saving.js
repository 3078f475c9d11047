// Sends decisions to the server in order, while the person goes on with the next utterance.

import { sendEdit } from "./server.js";

const RETRY_MILLISECONDS = 1000;
const CONFLICT = 409;
const REFUSALS = [404, CONFLICT, 422]; // trying again would not help

const isSame = (row, edit) => row.state === edit.state && row.text === edit.text;

export class Saver {
  queue = [];
  failure = null; // why the first in the queue is waiting

  // `onChange` gets the row that has been saved or refused, and the server's answer.
  constructor(onChange) {
    this.onChange = onChange;
  }

  isWaiting(row) {
    return this.queue.some((edit) => edit.row === row);
  }

  // The row shows the decision at once.
  save(row, state, text) {
    Object.assign(row, { state, text, refusal: null });
    if (this.queue.push({ row, state, text }) === 1) this.#drain();
  }

  async #drain() {
    while (this.queue.length) {
      const edit = this.queue[0];
      const answer = await this.#send(edit);
      if (answer) {
        this.queue.shift();
        if (answer.refusal) this.#refuse(edit, answer);
        else if (this.isWaiting(edit.row)) edit.row.revision = answer.row.revision;
        else Object.assign(edit.row, answer.row);
      }
      this.onChange(edit.row, answer);
      if (!answer) await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
    }
  }

  // Null if it has to be tried again.
  async #send(edit) {
    const action = { unchecked: "reset", rejected: "reject" }[edit.state] ?? "accept";
    try {
      const answer = await sendEdit(edit.row.id, { action, text: edit.text, revision: edit.row.revision });
      this.failure = null;
      return answer;
    } catch (error) {
      this.failure = REFUSALS.includes(error.status) ? null : error.message;
      if (this.failure) return null;
      if (error.status !== CONFLICT) return { refusal: `Not saved: ${error.message}.` };
      const { row } = error.body;
      if (isSame(row, edit)) return error.body; // as when only the answer to a first try was lost
      const theirs = `This was changed elsewhere, and is now ${row.state}: “${row.text}”.`;
      return { ...error.body, refusal: `${theirs} Your text is below. Accept or reject it to replace that.` };
    }
  }

  // The row goes back to what the server has, and keeps the person's text to try again with.
  #refuse({ row }, answer) {
    const refusal = { reason: answer.refusal, text: row.text };
    this.queue = this.queue.filter((edit) => edit.row !== row);
    Object.assign(row, answer.row ?? { state: "unchecked" }, { refusal });
  }
}
