// A run's children and the runs that it waits for, with counts by state.

import { confirm } from "../parts/dialogs.js";
import { h } from "../parts/dom.js";
import { count } from "../parts/format.js";
import { runTable } from "../parts/run-table.js";
import { toast } from "../parts/toasts.js";
import * as ui from "../parts/widgets.js";
import { href } from "../shell/address.js";
import { call, runPath } from "../shell/api.js";
import { may } from "../shell/session.js";
import { followTasks, tasksCard } from "./run-tasks.js";

const SHOWN = 20;
// Counting a large family reads much, so a page asks less often the larger it is.
const RUNS_PER_SECOND = 1000;
const UNFINISHED = ["queued", "running", "retrying"];

/** Gives a function that reads a run's family. It is null for a run that can have none. */
export function followFamily(visit) {
  let family = null;
  let nextAt = 0;
  const readTasks = followTasks(visit);
  return async (run) => {
    if (run.origin === "reported") return readTasks(run);
    if (Date.now() < nextAt) return family;
    const { children, after } = await visit.get(runPath(run.id, "/counts"));
    const query = { parent_id: run.id, origin: "child", limit: SHOWN };
    const [submitted, awaited] = await Promise.all([
      total(children) ? visit.get("v1/runs", query) : null,
      total(after) ? visit.get(runPath(run.id, "/after"), { limit: SHOWN }) : null,
    ]);
    const moves = UNFINISHED.some((state) => children[state]);
    nextAt = Date.now() + (1000 * (total(children) + total(after))) / RUNS_PER_SECOND;
    return (family = { children, after, submitted, awaited, moves });
  };
}

export function familyCards(visit, run, family) {
  if (family.tasks) return tasksCard(run, family);
  const { children, after, submitted, awaited, moves } = family;
  const cancel = moves && may("run") && cancelButton(visit, run);
  const list = href("runs", null, { parent_id: run.id, origin: "child" });
  const all = h("a", { key: "list-children", href: list }, "List all");
  return [
    awaited && card("Waits for", after, awaitedTable(awaited.items), "first"),
    submitted && card("Children", children, runTable(submitted.items), "newest", [all, cancel]),
  ];
}

const total = (counts) => Object.values(counts).reduce((sum, n) => sum + n, 0);

function card(title, counts, table, which, action) {
  const badges = Object.entries(counts)
    .filter(([, n]) => n)
    .map(([state, n]) => badge(state, `${count(n)} ${state}`));
  return ui.card(
    title,
    ui.body(h("span", { class: "tags" }, badges, action)),
    table,
    total(counts) > SHOWN && ui.body(ui.muted(`The ${which} ${SHOWN} of ${count(total(counts))}.`)),
  );
}

const badge = (state, text = state) => (state === "gone" ? ui.tag(text) : ui.badge(state, text));

const AWAITED = [
  ["State", (it) => badge(it.state ?? "gone"), "fit"],
  ["Job", (it) => (it.state ? ui.runLink(it.id, it.job || it.id) : ui.none()), "job"],
  ["Id", (it) => ui.code(it.id), "wide fill"],
];

const awaitedTable = (items) => ui.table(AWAITED, items, (it) => it.id);

function cancelButton(visit, run) {
  const onclick = () =>
    confirm({
      title: `Cancel this run of ${run.job} and its children?`,
      content: h("p", {}, "Their children are canceled too. Finished runs stay as they are."),
      verb: "Cancel them",
      danger: true,
      async act() {
        await call("POST", runPath(run.id, "/cancel"), { body: { children: true } });
        toast("They are being canceled.");
        visit.refresh();
      },
    });
  return h("button", { key: "cancel-family", class: "danger", onclick }, "Cancel all");
}
