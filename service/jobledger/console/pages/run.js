// One run.

import { coloured } from "../parts/ansi.js";
import { h, show } from "../parts/dom.js";
import { duration, moment, words } from "../parts/format.js";
import { progress, whyWaiting } from "../parts/run-table.js";
import * as ui from "../parts/widgets.js";
import { href } from "../shell/address.js";
import { runPath } from "../shell/api.js";
import { actions } from "./run-actions.js";
import { approvalCards, followPreview, parameters } from "./run-approval.js";
import { familyCards, followFamily } from "./run-family.js";
import { followLog } from "./run-log.js";
import { timelineCard } from "./run-timeline.js";

const LIVE_SECONDS = 1;
// Backfill and late events still change a finished run.
const FINISHED_SECONDS = 15;
const TIMELINE_ENTRIES = 1000;

export function runPage(visit) {
  const top = h("div", { class: "stack" });
  const [outcome, data, side] = [1, 2, 3].map(() => h("div", { class: "stack" }));
  const readFamily = followFamily(visit);
  const readPreview = followPreview(visit);
  let entry, log, timeline, seen;

  visit.repeat(async () => {
    const run = await visit.get(runPath(visit.id));
    const { state, attempt, cancel_requested, pause, waiting_for } = run;
    const stage = [state, attempt, cancel_requested, pause?.time, waiting_for?.kind].join();
    const [family, preview] = await Promise.all([readFamily(run), readPreview(run)]);
    if (stage !== seen || run.origin === "reported") {
      timeline = await visit.collect(runPath(run.id, "/timeline"), { limit: TIMELINE_ENTRIES });
      seen = stage;
    }
    if (entry === undefined) entry = await manifestEntry(visit, run);
    if (!log) {
      log = followLog(visit);
      const main = h("div", { class: "stack" }, outcome, log, data);
      visit.root.replaceChildren(top, h("div", { class: "columns" }, main, side));
    }
    visit.title = `${run.job} ${run.preview ? "preview " : ""}${run.state}`;
    show(
      top,
      ui.heading(
        [run.job || "Unnamed job", ui.runBadge(run)],
        [h("a", { href: href("runs") }, "Runs"), " / ", ui.code(run.id)],
        actions(visit, run, preview),
      ),
      standing(run),
      run.progress && run.state !== "succeeded" && progress(run),
    );
    const related = family && familyCards(visit, run, family);
    show(outcome, failure(run), result(run), approvalCards(run, preview), containers(run), related);
    show(
      data,
      run.checkpoint !== null && ui.card("Checkpoint", ui.json(run.checkpoint)),
      run.approval?.status !== "waiting" && ui.card("Parameters", parameters(run)),
    );
    show(side, details(run, entry), timelineCard(timeline));
    return run.finished_at && !family?.moves ? FINISHED_SECONDS : LIVE_SECONDS;
  });
}

const note = (text) => ui.body(ui.muted(text));

/** The id of the manifest's entry that the run is of, or null. */
async function manifestEntry(visit, run) {
  if (run.origin !== "manifest") return null;
  const { items } = await visit.get("v1/manifest");
  const ran = ({ guard }) => guard && [guard, ...guard.releases].some((it) => it.run_id === run.id);
  return items.find(ran)?.id ?? null;
}

/** Why the run waits, or that it was asked to. */
function standing(run) {
  const { pause } = run;
  const asked = pause && `${pause.by} asked it to pause at its next checkpoint`;
  const text = run.waiting_for
    ? `Waiting: ${whyWaiting(run)}`
    : pause && [asked, pause.reason].filter(Boolean).join(": ");
  return text && h("p", { class: "standing", key: "standing", role: "status" }, text);
}

function failure({ error, state, reason, error_group }) {
  if (!error || state === "succeeded") return null;
  if (state === "canceled" && (reason || error.type === "Canceled")) {
    return ui.card("Canceled", note(ui.sentence(error.message || "it stopped when it was told to")));
  }
  return ui.card(
    state === "failed" ? "Error" : "Last error",
    h(
      "p",
      { class: `failure ${state}`, tabindex: 0 },
      [h("strong", {}, error.type), " ", coloured(error.message)],
    ),
    error.traceback && h("pre", { tabindex: 0 }, coloured(error.traceback.trimEnd())),
    error_group &&
      h(
        "footer",
        { class: "actions" },
        h("a", { class: "button", href: href("runs", null, { error_group }) }, "Similar failures"),
      ),
  );
}

const result = (run) => run.result !== null && ui.card("Result", ui.json(run.result));

function containers({ runtime, finished_at }) {
  if (!runtime) return null;
  if (!runtime.containers.length) {
    const waiting = finished_at ? "Waiting for a backfill." : "Known once the run has finished.";
    const gone = "Its Pods were gone before their times could be read.";
    return ui.card("Containers", note(runtime.status === "pending" ? waiting : gone));
  }
  const spans = runtime.containers
    .map((it) => ({ ...it, from: Date.parse(it.started_at), to: Date.parse(it.finished_at) }))
    .sort((a, b) => a.from - b.from);
  const start = spans[0].from;
  const length = Math.max(...spans.map(({ to }) => to)) - start || 1;
  const row = ({ name, from, to, seconds }) => {
    const style = {
      left: ui.percent((from - start) / length),
      width: ui.percent((to - from) / length),
    };
    return h(
      "li",
      { title: `${moment(from)} to ${moment(to)}` },
      h("span", {}, name),
      h("span", { class: "track" }, h("span", { style })),
      h("span", { class: "right" }, seconds ? duration(seconds) : "0 s"),
    );
  };
  return ui.card("Containers", h("ul", { class: "spans" }, spans.map(row)));
}

const listLink = (name, value) => h("a", { href: href("runs", null, { [name]: value }) }, value);

function details(run, entry) {
  const labels = Object.entries(run.labels).map(([name, value]) => {
    const label = `${name}=${value}`;
    return h("a", { class: "tag", href: href("runs", null, { label }) }, label);
  });
  const others = h("a", { href: href("runs", null, { job: run.job }) }, "its runs");
  const rows = [
    ["Job", [ui.jobLink(run.job), ui.muted(" · "), others]],
    ["Origin", run.origin],
    ["Entry", entry && h("a", { href: href("manifest", null, { q: entry }) }, entry)],
    ["By", run.created_by],
    ["Rerun as", run.rerun_id && ui.runLink(run.rerun_id, ui.code(run.rerun_id))],
    ["Parent", run.parent_id && ui.runLink(run.parent_id, ui.code(run.parent_id))],
    ["Queue", run.queue && listLink("queue", run.queue)],
    ["Priority", run.priority !== "normal" && run.priority],
    ["Worker", run.worker && listLink("worker", run.worker)],
    ["Attempts", run.attempt],
    ["Reason", run.reason && words(run.reason)],
    ["Created", ui.when(run.created_at)],
    ["Not before", !run.finished_at && ui.when(run.run_at)],
    ["Start by", !run.started_at && ui.when(run.start_by)],
    ["Started", ui.when(run.started_at)],
    ["Paused", ui.when(run.pause?.time)],
    ["Finished", ui.when(run.finished_at)],
    [run.finished_at ? "Took" : "Elapsed", ui.took(run)],
    ["Expires", ui.when(run.expires_at)],
    ["Trace", run.trace_id && ui.code(run.trace_id)],
    ["Labels", labels.length && h("span", { class: "tags" }, labels)],
  ];
  return ui.card("Details", ui.body(ui.facts(rows)));
}
