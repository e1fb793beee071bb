// Who deleted, pruned, released, paused, commanded or upgraded what.

import { h, show } from "../parts/dom.js";
import { words } from "../parts/format.js";
import * as ui from "../parts/widgets.js";
import { href } from "../shell/address.js";

const SECONDS = 5;
const LIMIT = 50;

export function auditPage(visit) {
  const [by, action, cursor] = ["by", "action", "cursor"].map((it) => visit.query.get(it));
  const filtered = (changes) => href("audit", null, { by, action, ...changes });
  const chip = (name, value) => value && ui.chip(`${name}: ${value}`, filtered({ [name]: null }));
  const only = (name) => (it) => h("a", { href: filtered({ [name]: it[name] }) }, it[name]);
  const columns = [
    ["When", (it) => ui.when(it.time)],
    ["Who", only("by")],
    ["Action", only("action")],
    ["Target", target],
    ["Details", details],
  ];
  const list = h("section", { class: "card labelled", "aria-label": "Audit entries" }, ui.loading());
  const about = "What people did that no run's timeline keeps, newest first.";
  show(visit.root, ui.heading("Audit", about, chip("by", by), chip("action", action)), list);

  visit.repeat(async () => {
    const page = await visit.collect("v1/audit", { by, action, cursor, limit: LIMIT });
    const link = (text, to) => h("a", { class: "button", href: filtered({ cursor: to }) }, text);
    show(
      list,
      page.items.length
        ? ui.table(columns, page.items, (it) => it.id)
        : ui.empty("No entries", "Deletes, prunes, releases, pauses and upgrades show here."),
      (cursor || page.next_cursor) &&
        ui.body(cursor && link("Newest"), " ", page.next_cursor && link("Older", page.next_cursor)),
    );
    return SECONDS;
  });
}

function target({ action, target, job }) {
  if (target === null) return ui.none();
  const shown = action === "run.bulk_delete" ? ui.runLink(target) : target;
  return [shown, job && job !== target && ui.note(job)];
}

function details({ reason, detail }) {
  const facts = Object.entries(detail).filter(([, value]) => value !== null);
  const text = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  const line = facts.map(([name, value]) => `${words(name)}: ${text(value)}`).join(" · ");
  return [reason, line && ui.note(line)];
}
