// One worker: its queues and tasks, and for a Celery worker its pool and statistics.

import { h, show } from "../parts/dom.js";
import { count } from "../parts/format.js";
import * as ui from "../parts/widgets.js";
import { href } from "../shell/address.js";
import { commandButton, workerPath } from "./worker-commands.js";

const SECONDS = 5;
const SHOWN_TASKS = 50;

export function workerPage(visit) {
  visit.title = visit.id;
  visit.repeat(async () => {
    const { worker, commands, inspection, problem } = await visit.get(workerPath(visit.id));
    const button = (command, fixed, values) =>
      commands.includes(command) && commandButton(visit, command, fixed, values);
    const runs = href("runs", null, { worker: worker.name });
    const running = inspection
      ? null
      : await visit.collect("v1/runs", { worker: worker.name, state: "running", limit: SHOWN_TASKS });
    show(
      visit.root,
      ui.heading(
        worker.name,
        worker.kind === "celery" ? "A Celery worker." : "One of jobledger's workers.",
        h("a", { class: "button", href: runs }, "Its runs"),
        !worker.draining && button("drain"),
        button("shutdown"),
      ),
      [...worker.problems, problem].map(
        (it) => it && h("p", { class: "standing", role: "status" }, ui.sentence(it.message)),
      ),
      ui.card("Status", ui.body(facts(worker, inspection), inspection && pool(inspection, button))),
      queues(worker, button),
      inspection
        ? [
            held("Active", inspection.active, ["Started", (it) => ui.ago(it.started_at), "right"]),
            held("Reserved", inspection.reserved),
            held("Scheduled", inspection.scheduled, ["Due", (it) => ui.ago(it.run_at), "right"]),
            registered(inspection, button),
            ui.card("Statistics", ui.body(ui.json(inspection.statistics))),
          ]
        : runningCard(worker, running),
    );
    return SECONDS;
  });
}

const RUNS = [
  ["Job", (it) => ui.stop(href("runs", it.id), it.job)],
  ["Started", (it) => ui.ago(it.started_at), "right"],
];

const listed = (title, columns, items, key, ...more) =>
  ui.card(title, items.length ? ui.table(columns, items, key) : ui.body(ui.muted("None.")), more);

function runningCard({ name }, { items, next_cursor }) {
  const all = h("a", { href: href("runs", null, { worker: name, state: "running" }) }, "List all");
  const note = next_cursor && ui.body(ui.muted("Only the newest are shown."), " ", all);
  return listed("Running", RUNS, items, (it) => it.id, note);
}

const actions = (...buttons) => buttons.some(Boolean) && h("div", { class: "actions" }, buttons);

const facts = (worker, inspection) =>
  ui.facts([
    ["Status", worker.draining ? "draining" : (worker.reason ?? worker.status)],
    ["Pool", inspection?.pool],
    ["Concurrency", worker.concurrency !== null && count(worker.concurrency)],
    ["Started", ui.ago(worker.started_at)],
    ["Heartbeat", ui.ago(worker.last_heartbeat)],
  ]);

function pool({ statistics: { autoscaler } }, button) {
  const sizing = autoscaler
    ? [button("autoscale", {}, autoscaler)]
    : [button("grow"), button("shrink")];
  return actions(...sizing, button("restart_pool"));
}

function queues(worker, button) {
  const columns = [
    ["Queue", (queue) => ui.stop(href("runs", null, { queue }), queue)],
    ["Actions", (queue) => button("remove_queue", { queue }), "fit right"],
  ];
  const add = actions(button("add_queue"));
  return listed("Queues", columns, worker.queues, (it) => it, add && ui.body(add));
}

function held(title, tasks, ...time) {
  const columns = [
    ["Task", (it) => ui.stop(href("runs", it.run_id), it.name)],
    ["Id", (it) => ui.muted(it.run_id), "wide"],
    ["Queue", (it) => it.queue ?? ui.none()],
    ...time,
  ];
  const more = tasks.count - SHOWN_TASKS;
  const note = more > 0 && ui.body(ui.muted(`And ${count(more)} more.`));
  return listed(title, columns, tasks.items.slice(0, SHOWN_TASKS), (it) => it.run_id, note);
}

function registered({ registered, statistics }, button) {
  const seconds = (limit) => (limit ? `${Number(limit)} s` : ui.none());
  const limits = ({ name: task, rate_limit, soft_time_limit, hard_time_limit }) => [
    button("rate_limit", { task }, { rate: rate_limit }),
    button("time_limit", { task }, { soft_seconds: soft_time_limit, hard_seconds: hard_time_limit }),
  ];
  const columns = [
    ["Task", ({ name }) => ui.stop(href("runs", null, { job: name }), name)],
    ["Started", (it) => count(statistics.total?.[it.name] ?? 0), "wide right"],
    ["Rate limit", (it) => it.rate_limit ?? ui.none(), "right"],
    ["Soft limit", (it) => seconds(it.soft_time_limit), "wide right"],
    ["Hard limit", (it) => seconds(it.hard_time_limit), "wide right"],
    ["Actions", limits, "fit right"],
  ];
  return ui.labelled(listed("Registered tasks", columns, registered, (it) => it.name));
}
