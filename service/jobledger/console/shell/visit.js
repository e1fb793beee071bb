// One stay on one page. Its requests and timers end with it, and rest while the tab is hidden.

import { closeDialogs } from "../parts/dialogs.js";
import { h, show } from "../parts/dom.js";
import { empty, loading, sentence } from "../parts/widgets.js";
import { href } from "./address.js";
import { call, Problem } from "./api.js";

const RETRY_SECONDS = 3;
// A filter that no index serves may give many short pages.
const PAGES_AT_ONCE = 10;

export class Visit {
  #ending = new AbortController();
  #outages = new Map();
  #sleepers = new Set();
  #refreshes = 0;

  constructor({ section, id, query }) {
    Object.assign(this, { section, id, query, root: h("div", { class: "page" }, loading()) });
    document.getElementById("page").replaceChildren(this.root);
    this.#showOutage();
    scrollTo(0, 0);
    const { signal } = this.#ending;
    document.addEventListener("visibilitychange", () => this.refresh(), { signal });
  }

  set title(text) {
    document.title = `${text} · jobledger`;
  }

  end() {
    this.#ending.abort();
    this.refresh();
    closeDialogs();
  }

  get(path, query) {
    return call("GET", path, { query, signal: this.#ending.signal });
  }

  /** Up to `limit` items of a list, however short its pages are. */
  async collect(path, { limit, cursor, ...query }) {
    const items = [];
    for (let pages = 0; pages < PAGES_AT_ONCE; pages++) {
      const page = await this.get(path, { ...query, cursor, limit: limit - items.length });
      items.push(...page.items);
      cursor = page.next_cursor;
      if (cursor === null || items.length >= limit) break;
    }
    return { items, next_cursor: cursor };
  }

  /** Does `task` until it has worked once. */
  load(task) {
    this.repeat(() => task().then(() => null));
  }

  /** `task` returns the seconds until its next turn, or null. A refusal ends it. */
  async repeat(task, refused = (problem) => this.#refuse(problem)) {
    const { signal } = this.#ending;
    while (!signal.aborted) {
      const refreshes = this.#refreshes;
      let seconds = RETRY_SECONDS;
      try {
        seconds = await task();
        this.#outages.delete(task);
      } catch (error) {
        if (signal.aborted) return;
        if (!(error instanceof Problem)) throw error;
        if (error.passing) {
          this.#outages.set(task, error);
        } else {
          this.#outages.delete(task);
          seconds = null;
          refused(error);
        }
      }
      if (!signal.aborted) this.#showOutage();
      if (seconds === null) return;
      // An answer that was under way during a refresh may be older than its cause.
      if (refreshes === this.#refreshes) await this.#sleep(seconds);
      while (document.hidden && !signal.aborted) await this.#sleep(null);
    }
  }

  /** Gives every task its next turn now. */
  refresh() {
    this.#refreshes++;
    for (const wake of this.#sleepers) wake();
  }

  #sleep(seconds) {
    return new Promise((resolve) => {
      const wake = () => {
        clearTimeout(timer);
        this.#sleepers.delete(wake);
        resolve();
      };
      const timer = seconds === null ? null : setTimeout(wake, seconds * 1000);
      this.#sleepers.add(wake);
    });
  }

  #refuse(problem) {
    const title = problem.status === 404 ? "Not found" : "The service refused this page";
    const back = h("a", { href: href(this.section) }, `Back to the ${this.section}`);
    this.#outages.clear();
    this.#showOutage();
    this.end();
    this.root.replaceChildren(empty(title, sentence(problem.message), this.id && back));
  }

  #showOutage() {
    const [problem] = this.#outages.values();
    const advice = " What you see may be out of date. Trying again…";
    show(
      document.getElementById("outage"),
      problem && h("p", {}, h("strong", {}, sentence(problem.message)), advice),
    );
  }
}
