// Cancel, rerun and delete, each offered only where it can work.

import { confirm, toast } from "../parts/dialogs.js";
import { h } from "../parts/dom.js";
import { go, href } from "../shell/address.js";
import { call, runPath, start } from "../shell/api.js";
import { may } from "../shell/session.js";

export function actions(visit, run, job) {
  const executed = run.origin !== "reported";
  const repeatable = run.origin !== "manifest" && (job?.adhoc || job?.kind === "webhook");
  const button = (text, kind, { about, ...dialog }) => {
    const onclick = () => confirm({ ...dialog, content: h("p", {}, about) });
    return h("button", { key: text, class: kind, onclick }, text);
  };
  const cancel = button("Cancel", "danger", {
    title: `Cancel this run of ${run.job}?`,
    about: "A waiting run ends at once. A running one is told to stop, and killed if it does not.",
    verb: "Cancel the run",
    danger: true,
    async act() {
      await call("POST", runPath(run.id, "/cancel"));
      visit.refresh();
    },
  });
  const rerun = button("Rerun", "primary", {
    title: `Run ${run.job} again?`,
    about: "This starts a new run with the same parameters and labels.",
    verb: "Run again",
    act: async () => go(href("runs", (await start(runPath(run.id, "/rerun"))).id)),
  });
  const remove = button("Delete", "danger", {
    title: `Delete this run of ${run.job}?`,
    about: "Its log and timeline go too, for good. A run-once key stays used.",
    verb: "Delete the run",
    danger: true,
    async act() {
      await call("DELETE", runPath(run.id));
      toast("The run is deleted.");
      go(href("runs"));
    },
  });
  if (!run.finished_at) return may("run") && executed && !run.cancel_requested && cancel;
  return [may("admin") && remove, may("run") && executed && repeatable && rerun];
}
