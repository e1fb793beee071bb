// The first page: what needs attention, as `GET /v1/overview` gives it.

import { h, show } from "../parts/dom.js";
import { count, duration } from "../parts/format.js";
import * as ui from "../parts/widgets.js";
import { href } from "../shell/address.js";
import { showFormatNotice } from "../shell/notice.js";
import { errorTable } from "./errors.js";

const SECONDS = 5;
// The API cuts its lists at these lengths.
const MOST_ROWS = 10;
const MOST_WAITING_JOBS = 20;
const NOT_UPGRADED = "This is known once the store is upgraded.";

const runs = (filters) => href("runs", null, filters);

const SLOWER = [
  ["Job", ({ job }) => ui.stop(runs({ job }), job)],
  ["Median now", (it) => duration(it.seconds), "right"],
  ["Week before", (it) => duration(it.usual_seconds), "right"],
  ["Runs", (it) => count(it.runs), "right wide"],
];
const WAITING = [
  ["Job and reason", reason],
  ["For this reason", (it) => count(it.count) + (it.at_least ? " or more" : ""), "right"],
  ["In all", (it) => count(it.total), "right roomy"],
];
const UNSERVED = [
  ["Queue without a worker", ({ name }) => ui.stop(runs({ queue: name }), name)],
  ["Waiting", (it) => count(it.waiting), "right"],
  ["Oldest", (it) => (it.oldest_seconds ? duration(it.oldest_seconds) : ui.none()), "right"],
];
const TROUBLED = [["Worker in trouble", trouble]];

function reason({ job, kind, detail }) {
  const address = runs({ job, waiting_for: kind === "unknown" ? null : kind });
  return [ui.stop(address, job), ui.note(detail)];
}

function trouble({ name, problems }) {
  return [ui.stop(href("workers", name), name), problems.map(({ message }) => ui.note(message))];
}

export function overviewPage(visit) {
  visit.load(async () => showFormatNotice((await visit.get("v1/stats")).format));
  visit.repeat(async () => {
    const overview = await visit.get("v1/overview");
    const { since, failing, slower, waiting, unserved, troubled_workers } = overview;
    const table = (columns, items, key) => items?.length > 0 && ui.table(columns, items, key);
    const byName = (it) => it.name;
    const all = h("a", { class: "button", href: runs() }, "All runs");
    const allErrors = h("a", { href: href("errors") }, "See all errors");
    const waitingJobs = new Set(waiting.map((it) => it.job));
    show(
      visit.root,
      ui.heading("Overview", "What needs attention.", all),
      section(
        "Failing in the last day",
        failing ? "No run has failed." : NOT_UPGRADED,
        failing?.length > 0 && errorTable(failing, since),
        failing?.length >= MOST_ROWS && cut(`${MOST_ROWS} largest groups`, " ", allErrors),
      ),
      section(
        "Slower than last week",
        slower ? "No job has slowed down." : NOT_UPGRADED,
        table(SLOWER, slower, (it) => it.job),
        slower?.length >= MOST_ROWS && cut(`${MOST_ROWS} jobs that have slowed down most`),
      ),
      section(
        "Waiting",
        "No run waits.",
        table(WAITING, waiting, (it) => `${it.kind} ${it.job}`),
        waitingJobs.size >= MOST_WAITING_JOBS &&
          cut(`${MOST_WAITING_JOBS} jobs with the most waiting runs`),
      ),
      section(
        "Not served",
        "Every queue with waiting runs has a worker.",
        table(UNSERVED, unserved, byName),
        table(TROUBLED, troubled_workers, byName),
      ),
    );
    return SECONDS;
  });
}

const cut = (which, ...more) => ui.body(ui.muted(`Only the ${which} are shown.`), more);

const section = (title, otherwise, ...tables) =>
  ui.card(title, tables.some(Boolean) ? tables : ui.body(ui.muted(otherwise)));
