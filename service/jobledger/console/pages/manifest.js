// The reviewed one-off runs, each allowed to happen once.

import { confirm } from "../parts/dialogs.js";
import { h, show } from "../parts/dom.js";
import { outcomeBadge, release, releasesOf, useOf } from "../parts/guards.js";
import { pagedList, secondsFor } from "../parts/paging.js";
import * as ui from "../parts/widgets.js";
import { go, href } from "../shell/address.js";
import { start } from "../shell/api.js";
import { guardsCard } from "./manifest-guards.js";

const advice = () => [
  "List one-off runs in a JSON file, and name it with ",
  ui.code("--manifest"),
  ".",
];

export function manifestPage(visit) {
  const list = pagedList(visit, "Filter entries");
  const entries = h("section", { class: "card stacked", "aria-label": "Manifest" }, ui.loading());
  const columns = [
    ["Entry", about],
    ["Status", status],
    ["Actions", (entry) => h("div", { class: "actions" }, actions(visit, entry)), "fit right"],
  ];
  const keys = guardsCard(visit);
  const toKeys = h("button", { onclick: () => keys.querySelector("input").focus() }, "Used keys");
  const cards = [entries, keys];
  visit.root.replaceChildren(
    ui.heading("Manifest", "Reviewed one-off runs. Each can happen once.", list.filter, toKeys),
    // A link to one key is followed for that key's sake.
    ...(visit.query.has("key") ? cards.reverse() : cards),
  );
  visit.repeat(async () => {
    const all = (await visit.get("v1/manifest")).items;
    const { items, next_cursor } = list.pageOf(all, (it) => `${it.id} ${it.job}`);
    const none = all.length ? ui.empty("No entry matches") : ui.empty("No entries", advice());
    show(
      entries,
      items.length ? ui.table(columns, items, (it) => it.id) : none,
      list.pager(next_cursor),
    );
    return secondsFor(all.length);
  });
}

const about = ({ id, job, params, changed }) => [
  h("div", { class: "name" }, id),
  ui.jobLink(job),
  " ",
  h("code", { class: "muted" }, ui.summary(params)),
  changed && h("div", { class: "retrying cause" }, "Changed since it ran: these values have not run."),
];

function status({ guard, run, can_run, changed }) {
  if (!guard) return ui.badge("unused", can_run ? "not run" : "cannot run");
  return [
    h(
      "div",
      { class: "tags" },
      run ? ui.runBadge(run) : outcomeBadge(guard),
      can_run && ui.tag("may run once more"),
    ),
    useOf(guard),
    changed && run && ui.note("It ran as ", ui.code(`${run.job} ${ui.summary(run.params)}`)),
    !run && ui.note("Its history is gone."),
    releasesOf(guard),
  ];
}

function actions(visit, entry) {
  const { id, run, guard, can_run } = entry;
  const offers = (action) => entry.actions.includes(action);
  const button = (text, kind, onclick) =>
    h("button", { key: text, class: kind, "data-stop": can_run || !run, onclick }, text);
  return [
    offers("release") && button("Release", "quiet", () => release(visit, id, guard)),
    run &&
      h("a", { class: "button", href: href("runs", run.id), "data-stop": !can_run }, "View logs"),
    offers("preview") && h("button", { key: "Preview", onclick: () => preview(entry) }, "Preview"),
    offers("run") && button("Run", "primary", () => runOnce(entry)),
  ];
}

const runOnce = (entry) =>
  offer(entry, "run", {
    title: `Run ${entry.id}?`,
    about: ". The entry cannot run again, even if it fails.",
    verb: "Run once",
  });

const preview = (entry) =>
  offer(entry, "preview", {
    title: `Preview ${entry.id}?`,
    about: ", and tells it to change nothing. That does not use up the entry.",
    verb: "Run the preview",
  });

/** The request names the version that the dialog showed, so a deploy cannot change what runs. */
function offer({ id, job, params, version }, route, { about, ...dialog }) {
  confirm({
    ...dialog,
    content: [h("p", {}, "This starts ", ui.code(job), about), ui.summary(params) && ui.json(params)],
    async act() {
      const path = `v1/manifest/${encodeURIComponent(id)}/${route}?version=${version}`;
      go(href("runs", (await start(path)).id));
    },
  });
}
