// Keeps the chart of the runs page. It shows the trend, if trends can tell the chosen runs apart.
// If not, it shows a sample of the newest runs, topped up from the live list.

import { chart, period } from "../parts/chart.js";
import { h, show } from "../parts/dom.js";
import { count } from "../parts/format.js";
import { outcomeChart } from "../parts/trend.js";

const SAMPLE = 500;
const SAMPLE_SECONDS = 30;
const TREND_SECONDS = 3;
const SHORTEST_MS = 5 * 60_000;
const LONGEST_MS = 60 * 86_400_000;
const IN_TRENDS = [null, "succeeded", "failed", "canceled"];
const FIT_TRENDS = ["job", "state", "last", "since", "until", "order", "cursor", "live"];

export class Outcomes {
  node = h("figure", { class: "card chart", key: "chart", "aria-label": "Outcomes over time" });
  #visit;
  #filters;
  #points;
  #whole;
  #usesTrend;
  // Where the trend begins, if the filters leave that open.
  #since;

  constructor(visit, filters) {
    this.#visit = visit;
    this.#filters = filters;
    this.reset();
  }

  /** Forgets what it has drawn, which was of other filters. */
  reset() {
    [this.#points, this.#whole, this.#since] = [null, true, null];
    const { query } = this.#visit;
    this.#usesTrend =
      query.getAll("state").length < 2 &&
      IN_TRENDS.includes(query.get("state")) &&
      [...query.keys()].every((name) => FIT_TRENDS.includes(name));
    show(this.node);
  }

  get seconds() {
    return this.#usesTrend ? TREND_SECONDS : SAMPLE_SECONDS;
  }

  async update() {
    try {
      if (this.#usesTrend) return await this.#drawTrend();
    } catch (problem) {
      if (problem.status !== 409) throw problem;
      // The store's format has no trends.
      this.#usesTrend = false;
    }
    this.#take(await this.#visit.collect("v1/runs", { ...this.#filters.query(), limit: SAMPLE }));
  }

  async #drawTrend() {
    const { job, state, since, until } = this.#filters.query();
    const to = Math.min(Date.parse(until) || Infinity, Date.now());
    let from = since ?? this.#since ?? new Date(to - LONGEST_MS).toISOString();
    let trend, step;
    // Closes in on the first run, for as long as that gives a finer step.
    do {
      step = trend?.step;
      trend = await this.#visit.get("v1/trends", { job, since: from, until });
      if (!since && trend.items.length) this.#since = from = trend.items[0].time;
    } while (!since && trend.items.length && ![step, "minute"].includes(trend.step));
    this.node.hidden = !trend.items.length;
    const start = Date.parse(since) || Math.min(Date.parse(from), to - 6 * SHORTEST_MS);
    show(this.node, outcomeChart(trend, { from: Math.min(start, to), to, filters: { job, state } }));
  }

  /** Takes in the first page of the list. */
  add(page) {
    if (this.#usesTrend) return;
    if (!page.next_cursor) return this.#take(page);
    const at = this.#points?.findIndex(({ id }) => id === page.items.at(-1)?.id) ?? -1;
    // With no overlap there would be a gap, which would look like a quiet time.
    if (at < 0) return;
    this.#points = [...page.items.map(point), ...this.#points.slice(at + 1)];
    this.#draw();
  }

  #take({ items, next_cursor }) {
    this.#points = items.map(point);
    this.#whole = !next_cursor;
    this.#draw();
  }

  #draw() {
    const points = this.#points;
    this.node.hidden = !points.length;
    if (!points.length) return;
    const { since, until } = this.#filters.query();
    const times = points.map((it) => it.time);
    const to = Math.max(...times, Math.min(Date.parse(until) || Infinity, Date.now()));
    const oldest = Math.min(...times);
    // Time before the sample's start is left out, for the same reason.
    const start = this.#whole ? Date.parse(since) || to - SHORTEST_MS : oldest;
    const zoom = (from, to) => this.#filters.href({ last: null, order: null, ...period(from, to) });
    const caption = this.#whole
      ? "Runs by time created"
      : `The newest ${count(points.length)} runs`;
    show(this.node, chart(points, { from: Math.min(start, oldest), to, caption, zoom }));
  }
}

const point = ({ id, state, created_at }) => ({ id, state, runs: 1, time: Date.parse(created_at) });
