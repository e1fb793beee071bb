// The buttons of a run's page: one for each of the `actions` that the API offers.

import { confirm } from "../parts/dialogs.js";
import { h } from "../parts/dom.js";
import { field, input } from "../parts/fields.js";
import { toast } from "../parts/toasts.js";
import { go, href } from "../shell/address.js";
import { call, runPath, start } from "../shell/api.js";
import { whatIsApproved } from "./run-approval.js";

const REASON_CHARACTERS = 200;

export function actions(visit, run, preview) {
  const post = (tail) => async (body) => {
    await call("POST", runPath(run.id, tail), { body });
    visit.refresh();
  };
  const rerun = (body) => async () =>
    go(href("runs", (await start(runPath(run.id, "/rerun"), body)).id));
  const known = {
    delete: {
      text: "Delete",
      title: `Delete this run of ${run.job}?`,
      about: "Its log and timeline go too, for good. A run-once key stays used.",
      verb: "Delete the run",
      danger: true,
      async act() {
        await call("DELETE", runPath(run.id));
        toast("The run is deleted.");
        go(href("runs"));
      },
    },
    cancel: {
      text: "Cancel",
      title: `Cancel this run of ${run.job}?`,
      about:
        run.origin === "reported"
          ? "This closes the record, and revokes a Celery task. Other work is not stopped."
          : "A waiting run ends at once. A running one is told to stop, and killed if it does not.",
      verb: "Cancel the run",
      danger: true,
      act: post("/cancel"),
    },
    pause: {
      text: "Pause",
      title: `Pause this run of ${run.job}?`,
      about: "A waiting run is held at once. A running one stops at its next checkpoint.",
      verb: "Pause the run",
      asksWhy: true,
      act: post("/pause"),
    },
    // It has the key and the place of Pause, so that the button keeps the focus.
    resume: {
      key: "Pause",
      text: "Resume",
      primary: true,
      title: `Resume this run of ${run.job}?`,
      about: "It goes on from its checkpoint, if it has one.",
      verb: "Resume the run",
      asksWhy: true,
      act: post("/resume"),
    },
    rerun: {
      text: "Rerun",
      primary: run.finished_at && !run.actions.includes("rerun_from_checkpoint"),
      title: `Run ${run.job} again?`,
      about: [
        `This starts a new ${run.preview ? "preview" : "run"} from the beginning, `,
        "with the same parameters and labels.",
        !run.finished_at && " This run has not finished, so the work may be done twice.",
      ],
      verb: "Run again",
      act: rerun(),
    },
    rerun_from_checkpoint: {
      text: "Rerun from checkpoint",
      primary: true,
      title: `Go on with ${run.job}?`,
      about: "This starts a new run that goes on from this one's checkpoint.",
      verb: "Go on",
      act: rerun({ from_checkpoint: true }),
    },
    reject: {
      text: "Reject",
      title: `Reject this run of ${run.job}?`,
      about: "This cancels it, and releases its run-once key if it has one.",
      verb: "Reject the run",
      danger: true,
      asksWhy: true,
      act: post("/reject"),
    },
    approve: {
      text: "Approve",
      primary: true,
      title: `Approve this run of ${run.job}?`,
      about: "It may then start, with these parameters and this source only.",
      more: () => whatIsApproved(run, preview),
      verb: "Approve the run",
      asksWhy: true,
      act: (body) => post("/approve")({ ...body, digest: run.approval.digest }),
    },
  };
  return Object.entries(known).map(([name, it]) => run.actions.includes(name) && button(it));
}

function button({ text, key = text, primary, about, more, asksWhy, act, ...dialog }) {
  const onclick = () => {
    const reason =
      asksWhy &&
      field("reason", input({ maxlength: REASON_CHARACTERS }), {
        label: "Reason",
        hint: "Optional. The timeline keeps it.",
        read: (text) => text.trim() || null,
      });
    confirm({
      ...dialog,
      content: [h("p", {}, about), more?.(), reason?.node],
      act: () => act(reason && { reason: reason.read() }),
    });
  };
  const kind = dialog.danger ? "danger" : primary && "primary";
  return h("button", { key, class: kind, onclick }, text);
}
