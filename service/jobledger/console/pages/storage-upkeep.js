// Prune, always after a preview, and backfill.

import { attempt, confirm } from "../parts/dialogs.js";
import { h, show } from "../parts/dom.js";
import { field, input, place, readAll, Unreadable } from "../parts/fields.js";
import { count, plural, words } from "../parts/format.js";
import { card, muted } from "../parts/widgets.js";
import { call } from "../shell/api.js";

// What one record of each kind that a prune counts is called.
const KINDS = {
  runs: "run",
  events: "event",
  heartbeats: "heartbeat",
  guards: "guard",
  workers: "offline worker",
  schedules: "schedule position",
  cooldowns: "cooldown",
  trends: "trend record",
  audit: "audit record",
};

function readDays(text) {
  if (!text) return undefined;
  // A phone's number pad may offer only a comma. "1,000" could mean either, so it is refused.
  const days = Number(text.replace(/^(\d*),(\d\d?)$/, "$1.$2"));
  if (!Number.isFinite(days)) throw new Unreadable("is not a number of days, such as 30 or 0.5");
  return days;
}

export function pruneCard(visit) {
  const days = (name, label, hint) =>
    field(name, input({ inputmode: "decimal" }), {
      label,
      kind: "days",
      hint,
      read: (text) => readDays(text.trim()),
    });
  const fields = [
    days(
      "run_days",
      "Executed runs older than",
      "Deletes finished runs that jobledger executed, with their logs, and no reported run. " +
        "Blank keeps each job's own retention.",
    ),
    days(
      "event_days",
      "Events and reported runs older than",
      "Deletes events, and each reported run whose last event is that old, even if it shows as " +
        "running. Blank keeps the setting.",
    ),
  ];
  const outcome = h("div", { role: "status" });
  const button = h("button", {}, "Preview");

  async function preview() {
    const windows = readAll(fields);
    if (!windows) return;
    let found;
    try {
      found = await call("POST", "v1/prune", { body: { ...windows, dry_run: true } });
    } catch (problem) {
      if (place(problem.errors ?? [], fields)) return;
      throw problem;
    }
    const onlyExecuted = windows.run_days && !windows.event_days;
    const hint = onlyExecuted && " Reported runs go only with their events.";
    if (found.complete && !Object.values(found.deleted).some(Boolean)) {
      return show(outcome, h("p", {}, "Nothing is old enough to prune.", hint));
    }
    const lead = found.complete ? "This deletes, for good:" : "This deletes, for good, at least:";
    confirm({
      title: "Prune the store?",
      content: [
        h("p", {}, lead),
        deletions(found.deleted),
        found.unfinished_runs > 0 &&
          h(
            "p",
            { class: "standing" },
            `That includes ${plural(found.unfinished_runs, "reported run")} with no reported end.`,
          ),
        muted("What grows old enough from now on is left for the next prune."),
      ],
      verb: "Prune",
      danger: true,
      // What was previewed, whatever the fields hold by now.
      act: () => prune({ ...windows, cutoff: found.cutoff }),
    });
  }

  async function prune(body) {
    const { deleted, complete } = await call("POST", "v1/prune", { body });
    const lead = complete ? "Deleted:" : "Time ran out with more left, so prune again. Deleted:";
    show(outcome, h("p", {}, lead), deletions(deleted));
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
      fields.map(({ node }) => node),
      h("div", { class: "actions" }, button),
      outcome,
    ),
  );
}

export function backfillCard(visit) {
  const outcome = h("div", { role: "status" });

  const only = field("run_id", input(), {
    label: "Only this run",
    hint: "Optional. A run's id, to try again one whose times were unavailable.",
    read: (text) => text.trim() || undefined,
  });

  async function backfill(dry_run) {
    const done = await call("POST", "v1/backfill", { body: { dry_run, run_id: only.read() } });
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
      only.node,
      h("div", { class: "actions" }, button("Backfill", false), button("Dry run", true)),
      outcome,
    ),
  );
}

const deletions = (deleted) =>
  figures(
    Object.fromEntries(
      Object.entries(deleted)
        .filter(([kind, n]) => n > 0 || kind === "runs")
        .map(([kind, n]) => [kind in KINDS ? KINDS[kind] + (n === 1 ? "" : "s") : words(kind), n]),
    ),
  );

const figures = (numbers) =>
  h(
    "ul",
    { class: "figures" },
    Object.entries(numbers).map(([name, n]) =>
      h("li", { class: !n && "muted" }, h("b", {}, count(n)), " ", name),
    ),
  );
