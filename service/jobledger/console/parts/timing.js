// Says when a schedule or a monitor is due, with nothing left to hovering.

import { h } from "./dom.js";
import { count, duration, secondsBetween } from "./format.js";
import * as ui from "./widgets.js";

const UNITS = { d: 86400, h: 3600, min: 60 };

/** An interval in full, since its ticks would differ if it were rounded. */
function interval(seconds) {
  const parts = [];
  for (const [unit, length] of Object.entries(UNITS)) {
    if (seconds >= length) parts.push(`${count(Math.floor(seconds / length))} ${unit}`);
    seconds %= length;
  }
  return [...parts, seconds > 0 && `${Number(seconds.toFixed(6))} s`].filter(Boolean).join(" ");
}

const DAYS_MATCH = {
  both: "On days that match both the day of the month and the weekday.",
  either: "On days that match either the day of the month or the weekday.",
};

/** `schedule` is the API's `cron EXPRESSION` or `every SECONDS s`. */
export function timing({ schedule, timezone, days_match }) {
  const seconds = schedule.match(/^every (\S+) s$/)?.[1];
  if (seconds) return h("div", {}, `every ${interval(Number(seconds))}`);
  return [
    h("div", {}, h("code", { class: "timing" }, schedule), " ", ui.muted(timezone)),
    days_match && h("div", {}, DAYS_MATCH[days_match]),
  ];
}

/** A time, as a link if a run belongs to it, and under it how far off it is. */
export function timeAndDistance(time, runId) {
  const seconds = Math.round(secondsBetween(time, null));
  const span = duration(Math.abs(seconds));
  const distance = seconds === 0 ? "now" : seconds > 0 ? `${span} ago` : `in ${span}`;
  return [
    h("div", {}, runId ? ui.runLink(runId, ui.when(time)) : ui.when(time)),
    ui.note(distance),
  ];
}
