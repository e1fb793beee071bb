// The live list of runs.

import { bulkButtons } from "../parts/bulk.js";
import { h, show } from "../parts/dom.js";
import { count, moment } from "../parts/format.js";
import { runTable } from "../parts/run-table.js";
import { code, empty, heading, loading, muted, sentence } from "../parts/widgets.js";
import { href } from "../shell/address.js";
import { showFormatNotice } from "../shell/notice.js";
import { may } from "../shell/session.js";
import { Outcomes } from "./runs-chart.js";
import { Filters } from "./runs-filters.js";

const ROWS = 50;
const LIST_SECONDS = 2;
const COUNT_SECONDS = 5;
const LIVE_REQUESTS = 2;

export function runsPage(visit) {
  const filters = new Filters(visit);
  const outcomes = new Outcomes(visit, filters);
  const list = h("section", { class: "card", key: "list", "aria-label": "Runs" }, loading());
  // Each page's cursor up to this one, since the API pages in one direction only.
  const cursors = () => visit.query.getAll("cursor");
  let shownAt = null;

  function draw() {
    const { paused } = visit;
    const onclick = () => visit.amend({ live: paused ? null : "no" });
    const title = paused ? "Resume updates" : "Pause updates";
    show(
      visit.root,
      heading(
        "Runs",
        null,
        filters.any && bulkButtons(() => filters.query()),
        paused && shownAt && h("span", { class: "muted", key: "as of" }, `As of ${moment(shownAt)}`),
        h(
          "button",
          { key: "live", class: paused ? "pulse off" : "pulse", title, onclick },
          paused ? "Paused" : "Live",
        ),
        may("run") &&
          h("a", { key: "run", class: "button primary", href: href("jobs") }, "Run a job"),
      ),
      filters.tiles,
      filters.form,
      outcomes.node,
      list,
    );
  }

  /** Follows the list until it has enough runs or ends, unless the reader stops it. */
  async function showRuns() {
    const cursor = cursors().at(-1);
    const found = { items: [], next_cursor: cursor, scanned: 0 };
    const query = filters.query();
    const wasPaused = visit.paused;
    let [stopped, requests] = [false, 0];
    const stop = () => (stopped = true);
    while (!stopped && visit.paused <= wasPaused) {
      const limit = ROWS - found.items.length;
      const page = await visit.get("v1/runs", { ...query, cursor: found.next_cursor, limit });
      const [items, scanned] = [[...found.items, ...page.items], found.scanned + page.scanned];
      Object.assign(found, page, { items, scanned });
      requests++;
      if (!page.next_cursor || items.length >= ROWS) break;
      // An update leaves the rows as they are, unless it too takes long.
      if (!shownAt || requests > LIVE_REQUESTS) {
        show(list, items.length > 0 && runTable(items), searching(found, stop));
      }
    }
    if (visit.paused && shownAt && requests <= LIVE_REQUESTS) return LIST_SECONDS;
    shownAt = Date.now();
    const rows = found.items.length ? runTable(found.items) : nothing(filters, cursor, found);
    show(list, rows, pager(filters, cursors(), found));
    if (!cursor) outcomes.add(found);
    // A long search is too costly to repeat every few seconds.
    if (stopped || requests > LIVE_REQUESTS) visit.amend({ live: "no" });
    draw();
    return LIST_SECONDS;
  }

  async function showCounts() {
    const stats = await visit.get("v1/stats");
    showFormatNotice(stats.format);
    filters.count(stats);
    return COUNT_SECONDS;
  }

  visit.onquery = (isNew) => {
    if (isNew) {
      shownAt = null;
      filters.read();
      outcomes.reset();
    }
    draw();
  };
  draw();
  visit.repeat(showRuns, (problem) =>
    show(list, empty("These filters do not work", sentence(problem.message), clearLink())),
  );
  visit.repeat(showCounts);
  visit.repeat(
    () => outcomes.update().then(() => outcomes.seconds),
    () => (outcomes.node.hidden = true),
  );
}

const clearLink = () => h("a", { href: href("runs") }, "Clear the filters");

const howFar = ({ scanned, scanned_to }) =>
  `${count(scanned)} runs searched, back to ${moment(scanned_to)}.`;

const searching = (found, onclick) =>
  h(
    "footer",
    { class: "actions", key: "searching" },
    h("span", { class: "muted", role: "status" }, `Searching… ${howFar(found)}`),
    h("button", { onclick }, "Stop"),
  );

function nothing(filters, cursor, page) {
  if (page.next_cursor) {
    return empty("No match so far", `${howFar(page)} Older runs have yet to be searched.`);
  }
  if (cursor) return empty("No older runs");
  if (filters.any) return empty("No run matches these filters", clearLink());
  return empty(
    "No runs yet",
    "A run appears here as soon as it is submitted, scheduled or reported.",
    may("run") && [
      h("a", { href: href("jobs") }, "Choose a job"),
      " or type ",
      code("jobledger run JOB"),
      ".",
    ],
  );
}

function pager(filters, cursors, { next_cursor }) {
  if (!cursors.length && !next_cursor) return null;
  const link = (text, cursor) => h("a", { class: "button", href: filters.href({ cursor }) }, text);
  return h(
    "footer",
    { class: "actions" },
    cursors.length > 1 && link("Newest", null),
    cursors.length > 0 && link("Newer", cursors.slice(0, -1)),
    next_cursor ? link("Older", [...cursors, next_cursor]) : muted("This is the end."),
  );
}
