// The Celery tasks in a run's chain, group or chord.

import { h } from "../parts/dom.js";
import { count } from "../parts/format.js";
import * as ui from "../parts/widgets.js";
import { href } from "../shell/address.js";
import { runPath } from "../shell/api.js";

// Reading a large family takes many lookups, so a page asks less often the larger it is.
const TASKS_PER_SECOND = 40;

/** Gives a function that reads a reported run's family. It is null for a run without one. */
export function followTasks(visit) {
  let family = null;
  let nextAt = 0;
  return async (run) => {
    if (Date.now() < nextAt) return family;
    try {
      const { items, complete } = await visit.get(runPath(run.id, "/family"));
      nextAt = Date.now() + (1000 * items.length) / TASKS_PER_SECOND;
      const moves = items.some((it) => !it.finished_at);
      family = items.length ? { tasks: items, complete, moves } : null;
    } catch (problem) {
      if (problem.code !== "upgrade_needed") throw problem;
      nextAt = Infinity;
    }
    return family;
  };
}

export function tasksCard(run, { tasks, complete }) {
  const callbacks = new Set(tasks.map((it) => it.callback_id));
  const part = (it) => [
    it.group_id &&
      h("a", { href: labelled("celery_group", it.group_id) }, it.callback_id ? "chord" : "group"),
    callbacks.has(it.id) && ui.tag("callback", "It follows a chord's group"),
    it.id === run.id && ui.tag("this run"),
  ];
  const columns = [
    ["Step", (it) => String(it.step), "fit"],
    ["State", (it) => ui.badge(it.state), "fit"],
    ["Task", (it) => ui.stop(href("runs", it.id), it.job), "job"],
    ["Part of", (it) => h("span", { class: "tags" }, part(it)), "fill"],
    ["Took", (it) => ui.took(it) || ui.none(), "wide fit right"],
  ];
  const root = labelled("celery_root", run.labels.celery_root ?? run.id);
  const more = [
    ui.muted(`There are more than these ${count(tasks.length)}. Open a group, or `),
    h("a", { href: root }, "list all that the first task led to"),
  ];
  return ui.card(
    "Family",
    ui.table(columns, tasks, (it) => it.id),
    !complete && ui.body(h("p", {}, more)),
  );
}

const labelled = (name, value) => href("runs", null, { label: `${name}=${value}` });
