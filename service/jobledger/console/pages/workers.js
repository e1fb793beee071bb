// Workers, and the queues that they take runs from.

import { h, show } from "../parts/dom.js";
import { count, duration, plural } from "../parts/format.js";
import { PAGE_ROWS, pagedList, secondsFor } from "../parts/paging.js";
import { pausesCard, resumable, withPauses } from "../parts/pauses.js";
import * as ui from "../parts/widgets.js";
import { href } from "../shell/address.js";
import { mayAll } from "../shell/session.js";

const NOT_SHOWN = 'Seeing the workers takes the scope "read" on all jobs.';

const WORKERS = [
  ["Status", status, "fit"],
  [
    "Worker",
    (it) => [
      h(
        "div",
        { class: "tags" },
        ui.stop(href("workers", it.name), it.name),
        it.kind !== "jobledger" && ui.tag(it.kind),
      ),
      it.problems.map(({ message }) => h("p", { class: "muted" }, ui.sentence(message))),
    ],
  ],
  ["Queues", (it) => it.queues.join(", ") || ui.none(), "wide"],
  ["Busy", load, "fit roomy"],
  ["Started", (it) => ui.ago(it.started_at), "wide fit right"],
  ["Heartbeat", (it) => ui.ago(it.last_heartbeat), "fit right"],
];

const ANY_QUEUE = [
  ["Queue", (it) => ui.stop(href("runs", null, { queue: it.name }), it.name)],
  ["Waiting", (it) => count(it.waiting), "right"],
  ["Running", (it) => count(it.running), "right"],
  ["Workers", (it) => (it.unserved ? ui.badge("failed", "none") : count(it.workers)), "wide right"],
];

const QUEUES = [
  ...ANY_QUEUE,
  ["Longest wait", (it) => (it.oldest_seconds ? duration(it.oldest_seconds) : ui.none()), "roomy right"],
];

export function workersPage(visit) {
  const list = pagedList(visit, "Filter workers");
  const totals = h("span", {});
  const content = h("div", { class: "stack" }, ui.loading());
  const seesWorkers = mayAll("read");
  visit.root.replaceChildren(ui.heading("Workers", totals, seesWorkers && list.filter), content);
  visit.repeat(async () => {
    const query = { q: list.sought(), cursor: list.cursor(), limit: PAGE_ROWS };
    const [workers, { items: queues }, { items: pauses }] = await Promise.all([
      seesWorkers ? visit.get("v1/workers", query) : null,
      visit.get("v1/queues"),
      visit.get("v1/pauses"),
    ]);
    const canResume = await resumable(visit, pauses);
    const own = queues.filter((it) => it.kind === "jobledger");
    const { problems = [], online = 0, offline = 0 } = workers ?? {};
    show(totals, workers && `${count(online)} online, ${count(offline)} offline.`);
    show(
      content,
      problems.map(({ message }) => warning(message, ui.sentence(message))),
      queues.filter((it) => it.unserved).map(unserved),
      own.length > 0 &&
        ui.card(
          "Queues",
          ui.table(withPauses(visit, "queue", pauses, QUEUES), own, (it) => it.name),
        ),
      celeryQueues(queues.filter((it) => it.kind === "celery")),
      ui.card("Workers", workers ? workerList(workers, list) : ui.body(ui.muted(NOT_SHOWN))),
      pausesCard(visit, pauses, canResume),
    );
    return secondsFor(online + offline);
  });
}

function workerList({ items, next_cursor, online, offline }, list) {
  const advice = ["Runs wait until one starts: ", ui.code("jobledger worker --jobs MODULE")];
  const none = online + offline ? ui.empty("No worker matches") : ui.empty("No workers", advice);
  return [items.length ? ui.table(WORKERS, items, (it) => it.name) : none, list.pager(next_cursor)];
}

function celeryQueues(queues) {
  if (!queues.length) return null;
  const [{ problem, measured_at }] = queues;
  const since = measured_at && [" These figures are from ", ui.ago(measured_at), "."];
  return ui.card(
    "Celery queues",
    problem && ui.body(warning("broker", ui.sentence(`cannot measure them: ${problem}`), since)),
    measured_at && ui.table(ANY_QUEUE, queues, (it) => it.name),
  );
}

const warning = (key, ...text) => h("p", { class: "standing", role: "status", key }, text);

const unserved = ({ name, waiting, kind }) =>
  warning(
    `${kind} queue ${name}`,
    h("strong", {}, `No worker takes the queue ${name}, which has ${plural(waiting, "waiting run")}.`),
    " Start one: ",
    ui.code(
      kind === "celery"
        ? `celery -A APP worker -Q ${name}`
        : `jobledger worker --jobs MODULE --queue ${name}`,
    ),
  );

function status({ status, reason, draining, problems }) {
  if (problems.some((it) => it.code !== "unknown_jobs")) return ui.badge("failed", "not working");
  if (draining) return ui.badge("retrying", "draining");
  if (status === "online") return ui.badge("succeeded", status);
  return ui.badge(reason === "lost" ? "failed" : "canceled", reason ?? status);
}

function load({ status, running, concurrency }) {
  if (status !== "online" || running === null) return ui.none();
  if (!concurrency) return count(running);
  return h(
    "span",
    { class: "progress" },
    ui.meter(running, concurrency),
    `${running} of ${concurrency}`,
  );
}
