// One stay on one page: its elements, its requests and its timers.
//
// A page that is left is set aside whole and makes no requests. Back shows it again as it was, with
// all that was typed, so a page needs no code to keep its state.

import { closeDialogs } from "../parts/dialogs.js";
import { h, show } from "../parts/dom.js";
import { empty, loading, sentence } from "../parts/widgets.js";
import { here, href, rewrite } from "./address.js";
import { call, Problem } from "./api.js";

const RETRY_SECONDS = 3;
// Together these keep a silent service from looking live for more than 10 seconds.
const PROBE_SECONDS = 4;
const SLOW_SECONDS = 5;
const SLOW = new Problem({ detail: "The service is slow to answer." });
// A filter that no index serves may give many short pages.
const PAGES_AT_ONCE = 10;

export class Visit {
  root = h("div", { class: "page" }, loading());
  /** Whether the service refused the page, which is then not worth keeping. */
  refused = false;
  /** Called when `amend`, or Back after one, has changed `query`. It gets false for a mere pause. */
  onquery() {}

  #requests = null;
  #outages = new Map();
  #sleepers = new Set();
  // The names in the query on which no request depends.
  #local = new Set(["live"]);
  #refreshes = 0;
  #queries = 0;
  #pending = 0;
  #stale = false;
  #title = "jobledger";

  constructor({ section, id, query }) {
    Object.assign(this, { section, id, query });
  }

  set title(text) {
    this.#title = `${text} · jobledger`;
    if (this.#requests) document.title = this.#title;
  }

  /** With `live=no` in the address, each task has one turn and then rests. */
  get paused() {
    return this.query.get("live") === "no";
  }

  enter() {
    this.#requests = new AbortController();
    document.getElementById("page").replaceChildren(this.root);
    document.title = this.#title;
    this.#showOutage();
    this.wake();
  }

  leave() {
    this.#requests?.abort();
    this.#requests = null;
    this.#outages.clear();
    this.#showOutage();
    closeDialogs();
  }

  /**
   * Changes the address's query without building the page anew, so the focus stays. A null removes
   * a name. With `push`, Back undoes the change.
   */
  amend(changes, { push = false } = {}) {
    const query = Object.fromEntries([...this.query.keys()].map((it) => [it, this.query.getAll(it)]));
    rewrite(href(this.section, this.id ?? null, { ...query, ...changes }), push);
    this.follow(here().query);
  }

  /** Keeps the text of a filter in the address, for one that the page applies by itself. */
  bind(name, control) {
    this.#local.add(name);
    control.value = this.query.get(name) ?? "";
    control.addEventListener("input", () => this.amend({ [name]: control.value }));
    return control;
  }

  /** Takes on a new query. Answers to the old one are dropped, and every task starts over. */
  follow(query) {
    const asked = (it) => String([...it].filter(([name]) => !this.#local.has(name)));
    const [isNew, wasPaused] = [asked(query) !== asked(this.query), this.paused];
    this.query = query;
    if (!isNew && wasPaused === this.paused) return;
    if (isNew) {
      this.#queries++;
      this.#requests.abort();
      this.#requests = new AbortController();
    }
    this.onquery(isNew);
    this.wake();
  }

  async get(path, query) {
    const signal = this.#requests?.signal ?? AbortSignal.abort();
    const wait = query?.wait ?? 0;
    const warn = () => {
      this.#outages.set(timer, SLOW);
      this.#showOutage();
    };
    const timer = setTimeout(warn, (wait + SLOW_SECONDS) * 1000);
    if (!wait) this.#count(1);
    try {
      return await call("GET", path, { query, signal });
    } finally {
      clearTimeout(timer);
      if (!wait) this.#count(-1, signal.aborted);
      if (this.#outages.delete(timer)) this.#showOutage();
    }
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

  /** `task` returns the seconds until its next turn, or null. A refusal stops it for this query. */
  async repeat(task, refused = (problem) => this.#refuse(problem)) {
    for (;;) {
      const [refreshes, queries] = [this.#refreshes, this.#queries];
      let seconds = RETRY_SECONDS;
      let outcome = "done";
      try {
        seconds = await task();
        this.#outages.delete(task);
      } catch (error) {
        if (error.name === "AbortError") {
          outcome = "failed";
        } else if (!(error instanceof Problem)) {
          throw error;
        } else if (error.passing || error.status === 401) {
          outcome = "failed";
          if (this.#requests) this.#outages.set(task, error);
        } else {
          outcome = "refused";
          this.#outages.delete(task);
          refused(error);
        }
      }
      if (this.#requests) this.#showOutage();
      if (seconds === null) return;
      // An answer that was under way during a refresh may be older than its cause.
      if (refreshes === this.#refreshes) await this.#sleep(seconds);
      const rests = () =>
        queries === this.#queries && (outcome === "refused" || (outcome === "done" && this.paused));
      while (!this.#requests || document.hidden || rests()) await this.#sleep(null);
    }
  }

  /** Asks the service for a sign of life now and then, however seldom the page itself asks. */
  probe() {
    let isFirst = true;
    this.repeat(async () => {
      if (!isFirst && !this.#pending) await this.get("v1/me");
      isFirst = false;
      return PROBE_SECONDS;
    });
  }

  /** Gives every task its next turn now. */
  refresh() {
    this.#refreshes++;
    for (const wake of this.#sleepers) wake();
  }

  /** Refreshes a page whose data is old, and dims it until the answers are in. */
  wake() {
    this.#stale = this.#sleepers.size > 0;
    this.refresh();
  }

  #count(change, isAborted) {
    this.#pending += change;
    // An aborted request is about to be made again.
    if (!this.#pending && !isAborted) this.#stale = false;
    this.root.classList.toggle("stale", this.#stale);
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
    this.refused = true;
    this.leave();
    this.root.classList.remove("stale");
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
