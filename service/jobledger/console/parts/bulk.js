// Buttons that rerun, cancel or delete all the runs of a filter, after a count and a confirmation.

import { go, here, href } from "../shell/address.js";
import { call, start } from "../shell/api.js";
import { may } from "../shell/session.js";
import { attempt, confirm, inform } from "./dialogs.js";
import { h } from "./dom.js";
import { count, moment, plural, words } from "./format.js";
import { facts, muted } from "./widgets.js";

const PATH = "v1/runs/bulk";
const ACTIONS = {
  rerun: {
    verb: "Rerun",
    scope: "run",
    about: "Each gets a new run with the same parameters and labels.",
  },
  cancel: {
    verb: "Cancel",
    scope: "run",
    about: "Waiting runs end at once. Running ones are told to stop, and killed if they do not.",
    danger: true,
  },
  delete: {
    verb: "Delete",
    scope: "admin",
    about: "Their logs and timelines go too, for good. Run-once keys stay used.",
    danger: true,
  },
};

export const bulkButtons = (query) => Object.keys(ACTIONS).map((it) => bulkButton(it, query));

/** `query` gives the filters as a list takes them. It is called at the click. */
export function bulkButton(action, query) {
  const { verb, scope, danger } = ACTIONS[action];
  // A refusal shows as a toast, since this outcome is on no page.
  const onclick = ({ currentTarget }) =>
    attempt(currentTarget, h("div", {}), () => ask(action, query()));
  const props = { key: action, class: danger && "danger", onclick };
  return may(scope) && h("button", props, `${verb} all`);
}

const asText = (name, value) =>
  name === "since" || name === "until" ? moment(value) : [value].flat().join(", ");

/** The address without `live`, which changes no filter and which a long search sets by itself. */
function shownList() {
  const { section, id, query } = here();
  query.delete("live");
  return `${href(section, id)}?${query}`;
}

async function ask(action, { state, ...query }) {
  const given = Object.entries({ ...query, state: state && [state].flat() });
  const filter = Object.fromEntries(given.filter(([, value]) => value?.length));
  const asked = shownList();
  const found = { count: 0, skipped: {} };
  do {
    const body = { action, filter, dry_run: true, as_of: found.as_of, cursor: found.cursor };
    const part = await call("POST", PATH, { body });
    if (shownList() !== asked) return;
    Object.assign(found, { as_of: part.as_of, cursor: part.next_cursor });
    found.count += part.count;
    for (const [code, runs] of Object.entries(part.skipped)) {
      found.skipped[code] = (found.skipped[code] ?? 0) + runs;
    }
  } while (found.cursor);

  const { verb, about, danger } = ACTIONS[action];
  const skips = Object.entries(found.skipped).map(([code, n]) => `${count(n)} (${code})`);
  const details = facts([
    ...Object.entries(filter).map(([name, value]) => [words(name), asText(name, value)]),
    ["skipped", skips.join(", ")],
  ]);
  if (!found.count) return inform(`No run to ${action}`, details);
  const cutoff = muted(`Counted at ${moment(found.as_of)}. Runs that came later are left alone.`);
  const body = { action, filter, as_of: found.as_of };
  confirm({
    title: `${verb} ${plural(found.count, "run")}?`,
    content: [h("p", {}, about), details, h("p", {}, cutoff)],
    verb: `${verb} ${plural(found.count, "run")}`,
    danger,
    act: async () => go(href("runs", (await start(PATH, body)).id)),
  });
}
