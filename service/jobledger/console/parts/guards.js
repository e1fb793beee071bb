// Shows who used a run-once key and who released it, and offers to release it.

import { call } from "../shell/api.js";
import { confirm } from "./dialogs.js";
import { h } from "./dom.js";
import { field, input } from "./fields.js";
import { plural } from "./format.js";
import * as ui from "./widgets.js";

export const outcomeBadge = ({ outcome }) =>
  ui.badge(outcome ?? "unused", outcome ?? "no outcome yet");

export const useOf = (guard) =>
  ui.note(`Run by ${guard.created_by ?? "anonymous"} on `, ui.when(guard.created_at));

/** The newest release, then those before it. */
export function releasesOf({ releases }) {
  const [newest, ...earlier] = releases
    .map((it) => ui.note(`Released by ${it.by} on `, ui.when(it.time), `: ${it.reason}`))
    .reverse();
  const caption = earlier.length > 0 && ui.note(`${plural(earlier.length, "earlier release")}:`);
  return [newest, caption, earlier];
}

/** The request names the run that the dialog showed, so it cannot release a later one. */
export function release(visit, name, guard) {
  const reason = field("Reason", input({ required: true, pattern: ".*\\S.*" }), {
    hint: "It stays on record, with your name.",
  });
  confirm({
    title: `Allow ${name} to run once more?`,
    content: [h("div", {}, outcomeBadge(guard), useOf(guard)), reason.node],
    verb: "Release",
    danger: true,
    async act() {
      const body = { key: guard.key, run_id: guard.run_id, reason: reason.control.value };
      await call("POST", "v1/guards/release", { body }).finally(() => visit.refresh());
    },
  });
}
