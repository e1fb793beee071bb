// The table of monitors: what each expects, its status, and its recent ticks.

import { href } from "../shell/address.js";
import { h } from "./dom.js";
import { duration, moment } from "./format.js";
import { timeAndDistance, timing } from "./timing.js";
import * as ui from "./widgets.js";

// The state of a run whose colour and shape a status takes.
const LOOKS = {
  ok: "succeeded",
  running: "running",
  failed: "failed",
  missed: "failed",
  overdue: "failed",
  canceled: "canceled",
};

const look = (status) => LOOKS[status] ?? "queued";

function tick({ time, status, run_id }) {
  const title = `${moment(time)}: ${status}`;
  const link = run_id ? { href: href("runs", run_id) } : { role: "img" };
  return h(run_id ? "a" : "span", { ...link, title, "aria-label": title }, ui.badge(look(status), ""));
}

function status(it) {
  const badge = ui.badge(look(it.status), it.status);
  return it.last_run_id ? ui.runLink(it.last_run_id, badge) : badge;
}

const limits = (it) =>
  `grace ${duration(it.grace_seconds)}` +
  (it.max_seconds ? `, at most ${duration(it.max_seconds)}` : "");

const COLUMNS = [
  ["Monitor", (it) => ui.stop(href("runs", null, { job: it.job }), it.name)],
  ["Status", status, "fit"],
  ["Expects", (it) => [timing(it), h("div", {}, ui.muted(limits(it)))]],
  [
    "Recent ticks",
    (it) => (it.ticks.length ? h("span", { class: "ticks" }, it.ticks.map(tick)) : ui.none()),
  ],
  ["Next", (it) => (it.next_due ? timeAndDistance(it.next_due) : ui.none()), "fit"],
];

export const monitorsCard = (monitors) =>
  ui.card(
    "Monitors",
    ui.table(COLUMNS, monitors, (it) => it.name),
  );
