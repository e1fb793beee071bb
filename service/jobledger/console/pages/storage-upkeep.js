// Prune, always after a preview, and backfill.

import { attempt, confirm } from "../parts/dialogs.js";
import { h, show } from "../parts/dom.js";
import { field, input, place, readAll } from "../parts/fields.js";
import { count, plural } from "../parts/format.js";
import { card, muted } from "../parts/widgets.js";
import { call } from "../shell/api.js";
import { exactNumber } from "../shell/json.js";

export function pruneCard(visit) {
  const days = (name, label, hint) =>
    field(name, input({ inputmode: "decimal" }), {
      label,
      kind: "days",
      hint,
      read: (text) => (text.trim() ? exactNumber(text.trim()) : undefined),
    });
  const fields = [
    days("run_days", "Runs older than", "Blank keeps each job's own retention."),
    days("event_days", "Events older than", "Blank keeps the setting."),
  ];
  const outcome = h("div", { role: "status" });
  const button = h("button", {}, "Preview");

  async function preview() {
    const windows = readAll(fields);
    let found;
    try {
      found = await call("POST", "v1/prune", { body: { ...windows, dry_run: true } });
    } catch (problem) {
      if (place(problem.errors ?? [], fields)) return;
      throw problem;
    }
    if (found.complete && !Object.values(found.deleted).some(Boolean)) {
      return show(outcome, h("p", {}, "Nothing is old enough to prune."));
    }
    const lead = found.complete ? "This deletes, for good:" : "This deletes, for good, at least:";
    confirm({
      title: "Prune the store?",
      content: [h("p", {}, lead), figures(found.deleted)],
      verb: "Prune",
      danger: true,
      // The windows that were previewed, whatever the fields hold by now.
      act: () => prune(windows),
    });
  }

  async function prune(body) {
    const { deleted, complete } = await call("POST", "v1/prune", { body });
    const lead = complete ? "Deleted:" : "Time ran out with more left, so prune again. Deleted:";
    show(outcome, h("p", {}, lead), figures(deleted));
    visit.refresh();
  }

  const onsubmit = (event) => {
    event.preventDefault();
    attempt(button, outcome, preview);
  };
  return card(
    "Prune",
    h(
      "form",
      { class: "body", onsubmit },
      muted("Deletes what has expired or left its window. A preview comes first."),
      h(
        "div",
        { class: "halves" },
        fields.map(({ node }) => node),
      ),
      h("div", { class: "actions" }, button),
      outcome,
    ),
  );
}

export function backfillCard(visit) {
  const outcome = h("div", { role: "status" });

  async function backfill(dry_run) {
    const done = await call("POST", "v1/backfill", { body: { dry_run } });
    const { filled, unavailable, failed, running, remaining, errors } = done;
    const examined = filled + unavailable + failed + running;
    const lead = `Examined ${plural(examined, "run")}${dry_run ? ", and stored nothing" : ""}.`;
    show(
      outcome,
      examined + remaining
        ? [h("p", {}, lead), figures({ filled, unavailable, failed, running, remaining })]
        : h("p", {}, "No finished run is waiting for its container times."),
      errors.map((error) => h("p", { class: "refusal" }, error)),
    );
    visit.refresh();
  }

  const button = (text, dryRun) =>
    h(
      "button",
      { onclick: ({ target }) => attempt(target, outcome, () => backfill(dryRun)) },
      text,
    );
  return card(
    "Backfill",
    h(
      "div",
      { class: "body" },
      muted("Reads from Kubernetes the container times that finished runs lack, newest first."),
      h("div", { class: "actions" }, button("Backfill", false), button("Dry run", true)),
      outcome,
    ),
  );
}

const figures = (numbers) =>
  h(
    "ul",
    { class: "figures" },
    Object.entries(numbers).map(([name, n]) =>
      h("li", { class: !n && "muted" }, h("b", {}, count(n)), " ", name),
    ),
  );
