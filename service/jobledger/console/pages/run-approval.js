// What an approver reviews: a run's parameters, its job's source digest, and its preview.

import { plain } from "../parts/ansi.js";
import { h } from "../parts/dom.js";
import { count } from "../parts/format.js";
import * as ui from "../parts/widgets.js";
import { href } from "../shell/address.js";
import { runPath } from "../shell/api.js";
import { line } from "./run-log.js";

const LOG_LINES = 200;

/** Gives a function that reads the preview of a run that waits for approval, with its log's end. */
export function followPreview(visit) {
  let last = null;
  return async ({ approval }) => {
    const id = approval?.status === "waiting" && approval.preview_id;
    if (!id) return null;
    if (last?.run.id === id && last.run.finished_at) return last;
    try {
      const run = await visit.get(runPath(id));
      return (last = { run, log: await visit.get(runPath(id, "/logs"), { tail: LOG_LINES }) });
    } catch (problem) {
      if (problem.status !== 404) throw problem;
      return null;
    }
  };
}

export function approvalCards(run, preview) {
  const { approval } = run;
  if (!approval) return null;
  const { status, by, time, reason, source_digest, preview_id } = approval;
  const waits = status === "waiting";
  const all = h("a", { href: href("runs", null, { waiting_for: "approval" }) }, "List all that wait");
  const missing = ui.muted("It has not been submitted yet, or is gone.");
  const link = preview_id && ui.runLink(preview_id, ui.code(preview_id));
  const rows = [
    ["Status", waits ? [status, ui.muted(" · "), all] : [status, by && ` by ${by}`]],
    ["Decided", ui.when(time)],
    ["Reason", reason],
    ["Asked by", waits && run.created_by],
    ["Source digest", ui.code(source_digest)],
    ["Preview", !preview_id ? ui.muted("The job has none.") : waits && !preview ? missing : link],
  ];
  const others = waits && !run.actions.includes("approve") && ui.muted(whyNotYou(run));
  return [
    ui.card("Approval", ui.body(ui.facts(rows), others)),
    waits && ui.card("Parameters", parameters(run)),
    preview && previewCard(preview),
  ];
}

const whyNotYou = ({ actions }) =>
  actions.includes("reject")
    ? "You asked for this run, or for one that led to it. Someone else must approve it."
    : 'Approving it takes the right "approves" for its job.';

export const parameters = ({ params }) =>
  ui.summary(params) ? ui.json(params) : ui.body(ui.muted("None."));

function previewCard({ run, log }) {
  const { error, result, state } = run;
  const earlier = (log.items[0]?.seq ?? 1) - 1;
  const none = run.finished_at ? "The preview logged nothing." : "Waiting for the first line…";
  return h(
    "section",
    { class: "card", key: "Preview", "aria-label": "Preview" },
    h(
      "header",
      {},
      h("h2", {}, "Preview"),
      ui.runBadge({ ...run, preview: false }),
      h("div", { class: "actions" }, ui.runLink(run.id, "Open")),
    ),
    error &&
      state !== "succeeded" &&
      h("p", { class: `failure ${state}` }, h("strong", {}, error.type), " ", plain(error.message)),
    result !== null && ui.json(result),
    earlier > 0 && h("p", { class: "notice" }, `Its log from line ${count(earlier + 1)} on.`),
    h(
      "div",
      {
        class: "lines",
        role: "group",
        "aria-label": "The preview's log",
        "data-empty": log.items.length ? "" : none,
        tabindex: 0,
      },
      log.items.map((it) => line(it).node),
    ),
  );
}

/** What the dialog of Approve repeats. Its request names the digest of exactly this. */
export const whatIsApproved = (run, preview) => [
  ui.summary(run.params) && ui.json(run.params),
  ui.facts([["Source digest", ui.code(run.approval.source_digest)]]),
  run.approval.preview_id &&
    preview?.run.state !== "succeeded" &&
    h("p", { class: "refusal" }, "Its preview has not succeeded."),
];
