// What starts runs by itself: schedules and automations. Beside them, the monitors that expect runs.

import { h, show } from "../parts/dom.js";
import { count, duration, plural } from "../parts/format.js";
import { monitorsCard } from "../parts/monitors.js";
import { pagedList, secondsFor } from "../parts/paging.js";
import { pauseOf, withPauses } from "../parts/pauses.js";
import { timeAndDistance, timing } from "../parts/timing.js";
import * as ui from "../parts/widgets.js";
import { href } from "../shell/address.js";

const below = (text) => text && h("div", {}, h("code", { class: "muted" }, text));

/** A schedule's or rule's runs carry its name as a label. A Celery task's origin is `reported`. */
const ownRuns = (kind) => (it) =>
  ui.stop(href("runs", null, { job: it.job, label: `${kind}=${it.name}` }), it.name);

const SKIPPED_BECAUSE = {
  overlap: "a run was unfinished",
  missed: "it was missed",
  paused: "it was paused",
};

function lastTick({ last_tick, last_run_id, pending_ticks, skipped }) {
  return [
    firing(last_tick, last_run_id),
    pending_ticks > 0 && ui.note(`${plural(pending_ticks, "tick")} still to fire.`),
    skipped &&
      h(
        "div",
        { class: "retrying cause" },
        `Skipped ${skipped.at_least ? "at least " : ""}${plural(skipped.count, "tick")}, the last on `,
        ui.when(skipped.last_tick),
        `: ${SKIPPED_BECAUSE[skipped.reason] ?? skipped.reason}.`,
      ),
  ];
}

const firing = (time, runId) => (time ? timeAndDistance(time, runId) : ui.muted("never"));

const SCHEDULES = [
  ["Schedule", ownRuns("schedule")],
  ["Job", (it) => [ui.jobLink(it.job), below(ui.summary(it.params))]],
  ["When", (it) => [timing(it), ui.note(`Catch-up: ${it.catch_up}. Overlap: ${it.overlap}.`)]],
  ["Last", lastTick],
];

const AUTOMATIONS = [
  ["Rule", ownRuns("automation")],
  ["On", (it) => [ui.code(it.on), below(ui.summary(it.match))]],
  [
    "Runs",
    (it) => [
      it.job.startsWith("webhook:") ? "a webhook" : ui.jobLink(it.job),
      below(ui.summary(it.params)),
    ],
  ],
  [
    "Cooldown",
    (it) => [
      it.cooldown_seconds ? duration(it.cooldown_seconds) : ui.none(),
      it.group_by && below(it.group_by.length ? `by ${it.group_by.join(", ")}` : "with a digest"),
    ],
  ],
  ["Last", (it) => (it.last_fired_at ? firing(it.last_fired_at, it.last_run_id) : ui.none()), "fit"],
  ["Suppressed", (it) => (it.suppressed === null ? ui.none() : count(it.suppressed)), "fit right"],
];

export function schedulesPage(visit) {
  const list = pagedList(visit, "Filter schedules");
  const content = h("div", { class: "stack labelled" }, ui.loading());
  visit.root.replaceChildren(ui.heading("Schedules", null, list.filter), content);
  visit.repeat(async () => {
    const [{ items: all }, { items: rules }, { items: pauses }, monitors] = await Promise.all([
      visit.get("v1/schedules"),
      visit.get("v1/automations"),
      visit.get("v1/pauses"),
      visit.get("v1/monitors"),
    ]);
    const { items, next_cursor } = list.pageOf(all, (it) => `${it.name} ${it.job}`);
    const advice = ["Write them in a YAML file, and name it with ", ui.code("--schedules"), "."];
    const none = all.length ? ui.empty("No schedule matches") : ui.empty("No schedules", advice);
    const next = (it) =>
      pauseOf(pauses, "schedule", it.name) ? ui.muted("when resumed") : firing(it.next_tick);
    const table = (kind, columns, rows) =>
      ui.table(withPauses(visit, kind, pauses, columns), rows, (it) => it.name);
    show(
      content,
      h(
        "section",
        { class: "card", key: "schedules", "aria-label": "Schedules" },
        items.length ? table("schedule", [...SCHEDULES, ["Next", next, "fit"]], items) : none,
        list.pager(next_cursor),
      ),
      monitors.items.length > 0 && monitorsCard(monitors.items),
      rules.length > 0 && ui.card("Automations", table("automation", AUTOMATIONS, rules)),
    );
    return secondsFor(all.length);
  });
}
