// Sends changes to the node in order, and keeps trying while the node is away.

import { call } from "../api.js";

const RETRY_MS = 1000;
/** A longer pause between two changes is a break, not time spent on the contour. */
const LONGEST_PAUSE_S = 60;

/** Announces "change" when `status` does: "saved", "saving", "retrying" or "refused". */
export class Saver extends EventTarget {
  #waiting = [];
  #sending = Promise.resolve();
  #lastChange = performance.now();
  #warn = (event) => event.preventDefault();
  status = "saved";
  refusal = "";

  constructor({ id, revision }) {
    super();
    this.path = `/drafts/${id}`;
    this.revision = revision;
  }

  get pending() {
    return this.status === "saving" || this.status === "retrying";
  }

  add(change) {
    const now = performance.now();
    const seconds = Math.min((now - this.#lastChange) / 1000, LONGEST_PAUSE_S);
    this.#lastChange = now;
    this.#waiting.push({ ...change, seconds });
    if (this.status === "saved") this.#sending = this.#send();
  }

  /** Resolves once the node holds every change; fails if it does not. */
  async settled() {
    if (this.status === "retrying")
      throw new Error("The node cannot be reached. Try again shortly.");
    await this.#sending;
    if (this.status === "refused") throw new Error(this.refusal);
  }

  refuse(reason) {
    this.refusal = reason;
    this.#announce("refused");
  }

  #announce(status) {
    this.status = status;
    // Saving goes on after the user moves to another page of the app, and so does this warning.
    window[this.pending ? "addEventListener" : "removeEventListener"]("beforeunload", this.#warn);
    this.dispatchEvent(new Event("change"));
  }

  async #send() {
    this.#announce("saving");
    // Saving starts after the next frame, so that it never delays the painting of a click.
    await new Promise((resolve) => setTimeout(resolve, 40));
    while (this.#waiting.length) {
      // The id lets the node recognise a batch that it stored but could not answer.
      const id = crypto.getRandomValues(new Uint32Array(4)).join("-");
      const batch = {
        revision: this.revision,
        batch_id: id,
        changes: this.#waiting.splice(0, 100),
      };
      try {
        this.revision = (await this.#deliver(batch)).revision;
      } catch (error) {
        return this.refuse(error.message);
      }
    }
    this.#announce("saved");
  }

  async #deliver(batch) {
    while (true) {
      try {
        return await call("POST", `${this.path}/changes`, batch);
      } catch (error) {
        if (error.status > 401 && error.status < 500) throw error;
        this.#announce("retrying");
        await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      }
    }
  }
}
