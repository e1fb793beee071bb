// The reviewed one-off runs, each allowed to happen once.

import { confirm } from "../parts/dialogs.js";
import { h, show } from "../parts/dom.js";
import { field, input } from "../parts/fields.js";
import * as ui from "../parts/widgets.js";
import { go, href } from "../shell/address.js";
import { call, start } from "../shell/api.js";
import { may } from "../shell/session.js";

const SECONDS = 3;

export function manifestPage(visit) {
  const columns = [
    ["Entry", about],
    ["Status", status],
    ["", (entry) => h("div", { class: "actions" }, actions(visit, entry)), "right"],
  ];
  visit.repeat(async () => {
    const { items } = await visit.get("v1/manifest");
    const advice = [
      "List one-off runs in a JSON file, and name it with ",
      ui.code("--manifest"),
      ".",
    ];
    show(
      visit.root,
      ui.heading("Manifest", "Reviewed one-off runs. Each can happen once."),
      h(
        "section",
        { class: "card stacked", "aria-label": "Manifest" },
        items.length ? ui.table(columns, items, (it) => it.id) : ui.empty("No entries", advice),
      ),
    );
    return SECONDS;
  });
}

const about = ({ id, job, params }) => [
  h("div", { class: "name" }, id),
  ui.jobLink(job),
  " ",
  h("code", { class: "muted" }, ui.summary(params)),
];

function status({ guard, run, can_run }) {
  if (!guard) return ui.badge("unused", "not run");
  const line = (...text) => h("div", { class: "muted" }, text);
  const release = can_run && guard.releases.at(-1);
  return [
    run
      ? ui.runBadge(run)
      : ui.badge(guard.outcome ?? "unused", guard.outcome ?? "outcome unknown"),
    line(`Run by ${guard.created_by ?? "anonymous"} on `, ui.when(guard.created_at)),
    !run && line("Its history is gone."),
    release && line(`Released by ${release.by}: ${release.reason}`),
  ];
}

function actions(visit, entry) {
  const { run, guard, can_run } = entry;
  const button = (text, kind, onclick) =>
    h("button", { key: text, class: kind, "data-stop": can_run, onclick }, text);
  return [
    !can_run &&
      guard.outcome &&
      may("admin") &&
      button("Release", "quiet", () => release(visit, entry)),
    run &&
      h("a", { class: "button", href: href("runs", run.id), "data-stop": !can_run }, "View logs"),
    can_run && may("run") && button("Run", "primary", () => runOnce(entry)),
  ];
}

function runOnce({ id, job, params }) {
  confirm({
    title: `Run ${id}?`,
    content: [
      h("p", {}, "This starts ", ui.code(job), ". The entry cannot run again, even if it fails."),
      ui.summary(params) && ui.json(params),
    ],
    verb: "Run once",
    async act() {
      go(href("runs", (await start(`v1/manifest/${encodeURIComponent(id)}/run`)).id));
    },
  });
}

function release(visit, { id, guard }) {
  const reason = field("Reason", input({ required: true, pattern: ".*\\S.*" }), {
    hint: "It stays on record, with your name.",
  });
  confirm({
    title: `Allow ${id} to run once more?`,
    content: reason.node,
    verb: "Release",
    danger: true,
    async act() {
      const body = { key: guard.key, reason: reason.control.value };
      await call("POST", "v1/guards/release", { body });
      visit.refresh();
    },
  });
}
