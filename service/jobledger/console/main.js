// Finds out who is calling, and shows the page that the address names.

import { auditPage } from "./pages/audit.js";
import { errorsPage } from "./pages/errors.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { manifestPage } from "./pages/manifest.js";
import { overviewPage } from "./pages/overview.js";
import { runPage } from "./pages/run.js";
import { runsPage } from "./pages/runs.js";
import { schedulesPage } from "./pages/schedules.js";
import { sendTaskPage } from "./pages/send-task.js";
import { signInPage } from "./pages/sign-in.js";
import { storagePage } from "./pages/storage.js";
import { workerPage } from "./pages/worker.js";
import { workersPage } from "./pages/workers.js";
import { h, show } from "./parts/dom.js";
import { empty } from "./parts/widgets.js";
import { here, href } from "./shell/address.js";
import { showBar } from "./shell/bar.js";
import { forgetPages, showEntry, showInstead, watchHistory } from "./shell/history.js";
import { listenToKeys } from "./shell/keys.js";
import { may, session } from "./shell/session.js";

// `list` is the page at `#/name`, and `one` that at `#/name/id`. With a `scope`, only its holders see
// the section in the bar. The first seven are tabs, and the rest are under More.
export const SECTIONS = new Map([
  ["overview", { title: "Overview", list: overviewPage }],
  ["runs", { title: "Runs", list: runsPage, one: runPage }],
  ["errors", { title: "Errors", list: errorsPage }],
  ["jobs", { title: "Jobs", list: jobsPage, one: jobPage }],
  ["manifest", { title: "Manifest", list: manifestPage }],
  ["workers", { title: "Workers", list: workersPage, one: workerPage }],
  ["schedules", { title: "Schedules", list: schedulesPage }],
  ["storage", { title: "Storage", list: storagePage }],
  ["audit", { title: "Audit", list: auditPage }],
  ["send", { title: "Send a Celery task", list: sendTaskPage, scope: "run" }],
]);

function navigate() {
  showBar(SECTIONS, here().section);
  if (!JSON.rawJSON) {
    const needed = "Use Chrome 124, Firefox 135, Safari 18.4 or later.";
    showInstead(({ root }) => show(root, empty("This browser would round large numbers", needed)));
  } else if (session.caller) {
    showEntry(open);
  } else if (session.needsToken) {
    showInstead(signInPage);
  } else {
    showInstead((visit) => visit.load(async () => session.admit(await visit.get("v1/me"))));
  }
}

function open(visit) {
  const section = SECTIONS.get(visit.section);
  const page = visit.id === undefined ? section?.list : section?.one;
  if (!may("read")) {
    const why = `The token "${session.caller.name}" lacks the scope "read". Sign in with another.`;
    show(visit.root, empty("This token cannot read", why));
  } else if (page) {
    visit.title = section.title;
    page(visit);
    visit.probe();
  } else {
    show(
      visit.root,
      empty("There is no such page", h("a", { href: href("runs") }, "Go to the runs")),
    );
  }
}

watchHistory(navigate);
session.onchange = navigate;
session.onforget = forgetPages;
listenToKeys(SECTIONS);
navigate();
