// The filters of the list of runs. The address is their only state.

import { h, show } from "../parts/dom.js";
import { input, select } from "../parts/fields.js";
import { count, moment } from "../parts/format.js";
import { badge, chip, STATES } from "../parts/widgets.js";
import { href } from "../shell/address.js";
import { Problem } from "../shell/api.js";
import { session } from "../shell/session.js";

const ORIGINS = ["api", "manifest", "schedule", "automation", "child", "approval", "reported"];
const WAITS = [
  ["", "Waiting or not"],
  ["resume", "Paused"],
  ["approval", "Waiting for approval"],
  ["runs", "Waiting for other runs"],
  ["time", "Waiting for its time"],
  ["limit", "Waiting at a limit"],
  ["worker", "Waiting for a worker"],
];
// Any other name in the address is shown as a chip, and the API says whether it knows it.
const CONTROLLED = ["state", "job", "q", "origin", "waiting_for", "last", "since", "until"];
const NOT_FILTERS = ["cursor", "live"];
export const PERIODS = new Map([
  ["15m", [15, "Last 15 minutes"]],
  ["1h", [60, "Last hour"]],
  ["24h", [24 * 60, "Last 24 hours"]],
  ["7d", [7 * 24 * 60, "Last 7 days"]],
  ["30d", [30 * 24 * 60, "Last 30 days"]],
]);
const FIXED = "fixed";

/** When one of PERIODS began. */
export const sinceOf = (name) => new Date(Date.now() - PERIODS.get(name)[0] * 60_000).toISOString();

// A tile opens a new page, which shows these counts until it has its own. They are kept by caller,
// so that whoever signs in next does not see them.
const lastStats = new WeakMap();

export class Filters {
  tiles = h("nav", { class: "tiles", key: "tiles", "aria-label": "States" });
  form = h("form", {
    class: "filters",
    key: "filters",
    role: "search",
    onsubmit: (event) => event.preventDefault(),
  });
  #jobs = h("datalist", { id: "job-names", key: "jobs" });
  #visit;
  #chosen;

  constructor(visit) {
    this.#visit = visit;
    this.read();
  }

  /** Shows the filters that the address holds. */
  read() {
    const { query } = this.#visit;
    const names = [...query.keys()].filter((it) => !NOT_FILTERS.includes(it) && query.get(it));
    const value = (name) => (query.getAll(name).length > 1 ? query.getAll(name) : query.get(name));
    this.#chosen = Object.fromEntries(names.map((name) => [name, value(name)]));
    this.#chosen.label = query.getAll("label");
    this.any = names.length > 0;
    this.#drawForm();
    this.count(lastStats.get(session.caller));
  }

  href(changes) {
    return href("runs", null, { ...this.#chosen, ...changes });
  }

  /** As the API takes them. */
  query() {
    const { last, since, until, ...query } = this.#chosen;
    if (last && !PERIODS.has(last)) {
      const detail = `last: must be one of ${[...PERIODS.keys()].join(", ")}`;
      throw new Problem({ status: 422, detail });
    }
    return { ...query, since: zoned(since) ?? (last && sinceOf(last)), until: zoned(until) };
  }

  count(stats) {
    lastStats.set(session.caller, stats);
    const { state, job, ...others } = this.#chosen;
    // The store counts by job and state, and by nothing else.
    const countable = stats && !Object.values(others).some((value) => value?.length);
    const counts =
      countable && (job ? (new Map(Object.entries(stats.jobs)).get(job) ?? {}) : stats.states);
    const tile = (name, title, states) => {
      const number = counts && states.reduce((sum, it) => sum + (counts[it] ?? 0), 0);
      const isCurrent = [state].flat().includes(name);
      return h(
        "a",
        { key: name ?? "all", href: this.href({ state: name }), "aria-current": isCurrent && "true" },
        title,
        counts && h("b", { class: !number && "muted" }, count(number)),
      );
    };
    show(
      this.tiles,
      tile(undefined, h("span", { class: "badge" }, "all"), STATES),
      STATES.map((it) => tile(it, badge(it), [it])),
    );
    show(
      this.#jobs,
      Object.keys(stats?.jobs ?? {}).map((value) => h("option", { value })),
    );
  }

  #drawForm() {
    const { job, origin, label, last, since, until, q, waiting_for } = this.#chosen;
    // In place, so that the Tab or the click that ended the typing still reaches its target.
    const control = (name, title, changes = (value) => ({ [name]: value })) => ({
      name,
      key: name,
      "aria-label": title,
      onchange: ({ target }) =>
        this.#visit.amend(
          { ...changes(target.value.trim()), cursor: null, live: null },
          { push: true },
        ),
    });
    const periods = [["", "Any time"], ...[...PERIODS].map(([name, [, title]]) => [name, title])];
    if (since || until) periods.push([FIXED, `${bound(since)} to ${bound(until)}`]);
    const period = since || until ? FIXED : last;
    const addLabel = (text) => ({ label: [...new Set([...label, text])] });
    const others = Object.entries(this.#chosen).filter(
      ([name]) => ![...CONTROLLED, "label"].includes(name),
    );
    show(
      this.form,
      input({ type: "search", placeholder: "Job", list: this.#jobs.id, ...control("job", "Job") }),
      input({
        type: "search",
        placeholder: "Any text",
        title: "In the id, job, parameters, result or error",
        ...control("q", "Search"),
      }),
      input({ placeholder: "label=value", ...control("label", "Label", addLabel) }),
      select(
        [["", "Any origin"], ...ORIGINS.map((it) => [it, it])],
        origin,
        control("origin", "Origin"),
      ),
      select(WAITS, waiting_for, control("waiting_for", "Waiting for")),
      select(
        periods,
        period,
        control("last", "Period", (last) => ({ last, since: null, until: null })),
      ),
      label.map((text) => chip(text, this.href({ label: label.filter((it) => it !== text) }))),
      others.map(([name, value]) => chip(`${name}: ${value}`, this.href({ [name]: null }))),
      this.any && h("a", { class: "button quiet", href: href("runs") }, "Clear"),
      this.#jobs,
    );
    const values = { job, q, label: "", origin, waiting_for, last: period };
    for (const [name, value] of Object.entries(values)) this.form.elements[name].value = value ?? "";
  }
}

/** The API reads a time without a zone as UTC, where the browser would take its own zone. */
const zoned = (time) => (/^\d{4}-\d\d-\d\d[T ][\d:.]+$/.test(time) ? `${time}Z` : time);

function bound(time) {
  const isTime = /^\d{4}-\d\d-\d\d/.test(time) && !Number.isNaN(Date.parse(zoned(time)));
  return isTime ? moment(zoned(time)) : (time ?? "…");
}
