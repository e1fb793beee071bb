// A table of runs.

import { href } from "../shell/address.js";
import { plain } from "./ansi.js";
import { h } from "./dom.js";
import { count, duration, relative } from "./format.js";
import {
  ago,
  meter,
  muted,
  none,
  runBadge,
  shorten,
  stop,
  summary,
  table,
  tag,
  took,
} from "./widgets.js";

const COLUMNS = [
  ["State", runBadge, "fit"],
  ["Job", name, "job"],
  ["Details", details, "fill"],
  ["From", source, "wide from"],
  ["Created", (run) => ago(run.created_at), "fit right"],
  ["Took", (run) => took(run) ?? none(), "fit right roomy"],
];

export const runTable = (runs) =>
  h(
    "div",
    { class: "runs" },
    table(COLUMNS, runs, (run) => run.id),
  );

export function progress({ progress: { done, total }, seconds_left }) {
  let text = total ? `${count(done)} of ${count(total)}` : `${count(done)} done`;
  if (seconds_left) text += `, about ${duration(Math.ceil(seconds_left))} left`;
  return h("span", { class: "progress" }, total ? meter(done, total) : null, muted(text));
}

export const whyWaiting = ({ waiting_for: { detail, until } }) =>
  until ? `${detail}; starts ${relative(until)}` : detail;

function name({ id, job, priority }) {
  const urgency = priority !== "normal" && [" ", tag(priority, `Its priority is ${priority}`)];
  return [stop(href("runs", id), job || id), urgency];
}

function source({ origin, created_by }) {
  // A schedule or a rule signs as "schedule:NAME" or "automation:NAME".
  const who = created_by?.startsWith(`${origin}:`)
    ? created_by.slice(origin.length + 1)
    : created_by;
  return [origin, who && muted(` · ${who}`)];
}

// The state says enough of these, so the row shows the parameters.
const PLAIN_WAITS = ["worker", "approval"];

const isBackingOff = (run) => run.state === "retrying" && run.waiting_for.kind === "time";

function details(run) {
  if (run.state === "running" && run.progress) return progress(run);
  if (run.waiting_for && !PLAIN_WAITS.includes(run.waiting_for.kind) && !isBackingOff(run)) {
    return h("span", { class: "muted", title: whyWaiting(run) }, whyWaiting(run));
  }
  if (run.error && run.state !== "succeeded") {
    const text = shorten(plain([run.error.type, run.error.message].filter(Boolean).join(": ")));
    return h("span", { class: `cause ${run.state}`, title: text }, text);
  }
  return h("code", { class: "muted" }, summary(run.params));
}
