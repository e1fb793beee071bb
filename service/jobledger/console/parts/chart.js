// Runs by outcome over time, as stacked bars.

import { h } from "./dom.js";
import { clock, count, day, duration, moment, plural } from "./format.js";
import { percent } from "./widgets.js";

const MOST_BARS = 72;
const LABEL_EVERY = 12;
const DAY = 86400;
const STEPS = [5, 10, 30, 60, 150, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, DAY];
const OUTCOMES = ["failed", "canceled", "succeeded", "unfinished"];

/**
 * `points` are {time, state, runs}, with times in milliseconds. `zoom` gives the address of a
 * period. If each point stands for a whole period, `grain` is its length.
 */
export function chart(points, { from, to, caption, zoom, grain = 1 }) {
  const least = (to - from) / 1000 / (MOST_BARS - 1);
  const fits = (seconds) => seconds >= least && (seconds * 1000) % grain === 0;
  const step = 1000 * (STEPS.find(fits) ?? Math.ceil(least / DAY) * DAY);
  // Bars start at round local times, unless that would cut a period.
  const offset = new Date(to).getTimezoneOffset() * 60_000;
  const zone = offset % grain ? 0 : offset;
  const number = (time) => Math.floor((time - zone) / step);
  const first = number(from);
  const bars = Array.from({ length: number(to) - first + 1 }, (_, n) => ({
    start: (first + n) * step + zone,
    points: [],
  }));
  for (const point of points) bars[number(point.time) - first]?.points.push(point);
  const tallest = Math.max(1, ...bars.map((bar) => sum(bar.points)));
  const totals = tally(bars.flatMap((bar) => bar.points));

  const column = ({ start, points }, n) =>
    h(
      "a",
      {
        key: start,
        tabindex: -1,
        href: sum(points) > 0 && zoom(start, start + step),
        title: `${moment(start)}\n${describe(tally(points))}`,
        "data-label": label(first + n, start, step),
      },
      tally(points).map(([outcome, n]) =>
        h("span", { class: outcome, style: { height: percent(n / tallest) } }),
      ),
    );
  return [
    h(
      "figcaption",
      {},
      h("span", {}, `${caption}, ${duration(step / 1000)} a bar`),
      totals.map(([outcome, n]) =>
        h("span", { class: `key ${outcome}` }, `${count(n)} ${outcome}`),
      ),
    ),
    h(
      "div",
      { class: "plot", role: "group", "aria-label": describe(totals), "data-top": count(tallest) },
      bars.map(column),
    ),
  ];
}

function tally(points) {
  const outcome = ({ state }) => (OUTCOMES.includes(state) ? state : "unfinished");
  const runs = (name) => sum(points.filter((it) => outcome(it) === name));
  return OUTCOMES.map((name) => [name, runs(name)]).filter(([, n]) => n);
}

const sum = (points) => points.reduce((total, { runs }) => total + runs, 0);

/** The filters for the times from `from` to just before `to`. */
export function period(from, to) {
  const iso = (time) => new Date(time).toISOString();
  return { since: iso(from), until: iso(to - 1).replace("Z", "999Z") };
}

const describe = (counts) =>
  counts.map(([outcome, n]) => `${count(n)} ${outcome}`).join(", ") || plural(0, "run");

/** What stands under a bar, if anything. */
export function label(number, time, step) {
  if (number % LABEL_EVERY) return null;
  const minute = clock(time).slice(0, 5);
  return step * LABEL_EVERY >= DAY * 1000 || minute === "00:00" ? day(time).slice(5) : minute;
}
