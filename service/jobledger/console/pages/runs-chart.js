// Keeps the chart of the runs page: a sample of the newest runs, topped up from the live list.

import { chart } from "../parts/chart.js";
import { h, show } from "../parts/dom.js";
import { count } from "../parts/format.js";

const SAMPLE = 500;
const SHORTEST_MS = 5 * 60_000;

export class Outcomes {
  static SECONDS = 30;

  node = h("figure", { class: "card chart", key: "chart", "aria-label": "Outcomes over time" });
  #points = null;
  #whole = true;
  #visit;
  #filters;

  constructor(visit, filters) {
    this.#visit = visit;
    this.#filters = filters;
  }

  async sample() {
    this.#take(await this.#visit.collect("v1/runs", { ...this.#filters.query(), limit: SAMPLE }));
  }

  /** Takes in the first page of the list. */
  add(page) {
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
    const to = Math.max(points[0].time, Math.min(Date.parse(until) || Infinity, Date.now()));
    const oldest = points.at(-1).time;
    // Time before the sample's start is left out, for the same reason.
    const start = this.#whole ? Date.parse(since) || to - SHORTEST_MS : oldest;
    const iso = (time) => new Date(time).toISOString();
    const zoom = (from, to) =>
      this.#filters.href({ last: null, since: iso(from), until: iso(to - 1).replace("Z", "999Z") });
    const caption = this.#whole
      ? "Runs by time created"
      : `The newest ${count(points.length)} runs`;
    show(this.node, chart(points, { from: Math.min(start, oldest), to, caption, zoom }));
  }
}

const point = ({ id, state, created_at }) => ({ id, state, time: Date.parse(created_at) });
