// Runs by outcome over time, as stacked bars.

import { h } from "./dom.js";
import { clock, count, day, duration, moment, plural } from "./format.js";
import { percent } from "./widgets.js";

const MOST_BARS = 72;
const LABEL_EVERY = 12;
const DAY = 86400;
const STEPS = [5, 10, 30, 60, 150, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, DAY];
const OUTCOMES = ["failed", "canceled", "succeeded", "unfinished"];

/** `points` are {time, state}, with times in milliseconds. `zoom` gives the address of a period. */
export function chart(points, { from, to, caption, zoom }) {
  const least = (to - from) / 1000 / (MOST_BARS - 1);
  const step = 1000 * (STEPS.find((it) => it >= least) ?? Math.ceil(least / DAY) * DAY);
  // Bars start at round local times.
  const zone = new Date(to).getTimezoneOffset() * 60_000;
  const number = (time) => Math.floor((time - zone) / step);
  const first = number(from);
  const bars = Array.from({ length: number(to) - first + 1 }, (_, n) => ({
    start: (first + n) * step + zone,
    labelled: (first + n) % LABEL_EVERY === 0,
    points: [],
  }));
  for (const point of points) bars[number(point.time) - first]?.points.push(point);
  const tallest = Math.max(1, ...bars.map((bar) => bar.points.length));
  const totals = tally(bars.flatMap((bar) => bar.points));

  const column = ({ start, labelled, points }) =>
    h(
      "a",
      {
        key: start,
        tabindex: -1,
        href: points.length > 0 && zoom(start, start + step),
        title: `${moment(start)}\n${describe(tally(points))}`,
        "data-label": labelled && label(start, step),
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
      { class: "plot", role: "img", "aria-label": describe(totals), "data-top": count(tallest) },
      bars.map(column),
    ),
  ];
}

function tally(points) {
  const outcomes = points.map(({ state }) => (OUTCOMES.includes(state) ? state : "unfinished"));
  return OUTCOMES.map((it) => [it, outcomes.filter((outcome) => outcome === it).length]).filter(
    ([, n]) => n,
  );
}

const describe = (counts) =>
  counts.map(([outcome, n]) => `${count(n)} ${outcome}`).join(", ") || plural(0, "run");

function label(time, step) {
  const minute = clock(time).slice(0, 5);
  return step * LABEL_EVERY >= DAY * 1000 || minute === "00:00" ? day(time).slice(5) : minute;
}
