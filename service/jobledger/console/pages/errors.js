// Failed runs by cause. Each group leads to its runs, and can be rerun.

import { plain } from "../parts/ansi.js";
import { bulkButton } from "../parts/bulk.js";
import { h, show } from "../parts/dom.js";
import { select } from "../parts/fields.js";
import { count } from "../parts/format.js";
import * as ui from "../parts/widgets.js";
import { go, href } from "../shell/address.js";
import { PERIODS, sinceOf } from "./runs-filters.js";

const SECONDS = 5;
const OTHER = "(other)";

export function errorsPage(visit) {
  const job = visit.query.get("job");
  const last = PERIODS.has(visit.query.get("last")) ? visit.query.get("last") : "24h";
  const periods = select(
    [...PERIODS].map(([name, [, title]]) => [name, title]),
    last,
    {
      "aria-label": "Period",
      onchange: ({ target }) => go(href("errors", null, { job, last: target.value })),
    },
  );
  const everyJob = href("errors", null, { last });
  const list = h("section", { class: "card", "aria-label": "Error groups" }, ui.loading());
  show(
    visit.root,
    ui.heading(
      "Errors",
      "Failed runs, grouped by job and cause.",
      job && ui.chip(`job: ${job}`, everyJob),
      periods,
    ),
    list,
  );
  visit.repeat(async () => {
    const since = sinceOf(last);
    const { items } = await visit.get("v1/errors", { job, since });
    show(list, items.length ? errorTable(items, since) : ui.empty("No run failed in this period"));
    return SECONDS;
  });
}

const COLUMNS = [
  ["Job", (it) => it.job],
  ["Runs", (it) => count(it.count), "fit right"],
  ["First", (it) => ui.ago(it.first_at), "fit wide"],
  ["Last", (it) => ui.ago(it.last_at), "fit"],
];

/** `since` is the start of the period that the groups are of. */
export function errorTable(groups, since) {
  const period = { order: "finished", since };
  const rerun = ({ id, job, can_rerun }) =>
    can_rerun && bulkButton("rerun", () => ({ job, error_group: id, ...period }));
  const actions = (it) => h("div", { class: "actions" }, ui.runLink(it.run_id, "Example"), rerun(it));
  const columns = [["Error", (it) => cause(it, period)], ...COLUMNS, ["Actions", actions, "fit right"]];
  return ui.labelled(ui.table(columns, groups, (it) => `${it.id} ${it.job}`));
}

function cause({ id, job, type, message }, period) {
  if (id === OTHER) {
    const failed = href("runs", null, { state: "failed", job: job === OTHER ? null : job, ...period });
    return [ui.stop(failed, "Other errors"), ui.note("Of several causes")];
  }
  const runs = href("runs", null, { error_group: id, ...period });
  return [ui.stop(runs, type || "Error"), ui.note(plain(message))];
}
