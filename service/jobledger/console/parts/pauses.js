// Shows that a queue, job, schedule or automation is paused, and offers to pause or resume it.

import { call } from "../shell/api.js";
import { may, mayAll } from "../shell/session.js";
import { confirm } from "./dialogs.js";
import { h } from "./dom.js";
import { field, input } from "./fields.js";
import * as ui from "./widgets.js";

const HOLDS_RUNS = "None of its runs starts. Submits are still accepted, and running runs finish.";
const EFFECTS = {
  queue: HOLDS_RUNS,
  job: HOLDS_RUNS,
  schedule: "It submits nothing. Once it is resumed, its catch-up decides on the missed ticks.",
  automation: "It does not fire, and does not make up for that once it is resumed.",
};

/** `pauses` are the items of `v1/pauses`. */
export const pauseOf = (pauses, kind, name) =>
  pauses.find((it) => it.kind === kind && it.name === name);

export const pausedTag = (pause) => pause && ui.tag("paused", pause.reason ?? `By ${pause.by}`);

export const pauseNote = ({ since, by, reason }) =>
  ui.note("Paused ", ui.ago(since), ` by ${by}`, reason && `: ${reason}`);

export function pauseButton(visit, kind, name, pause) {
  const verb = pause ? "Resume" : "Pause";
  function ask() {
    const reason = field("Reason", input(), { hint: "Optional." });
    confirm({
      title: `${verb} the ${kind} ${name}?`,
      content: [pause ? pauseNote(pause) : h("p", {}, EFFECTS[kind]), reason.node],
      verb,
      async act() {
        const path = `v1/${kind}s/${encodeURIComponent(name)}/${verb.toLowerCase()}`;
        await call("POST", path, { body: { reason: reason.control.value.trim() || null } });
        visit.refresh();
      },
    });
  }
  const label = `${verb} the ${kind} ${name}`;
  // One key for both verbs, so that the button keeps the focus.
  const key = `pause ${kind} ${name}`;
  return h("button", { key, class: "quiet", "aria-label": label, onclick: ask }, verb);
}

/** A table's columns, with any pause under each row's name and a button at its end. */
export function withPauses(visit, kind, pauses, [[title, name], ...others]) {
  const of = (item) => pauseOf(pauses, kind, item.name);
  const canPause = (item) => (kind === "queue" ? mayAll("admin") : item.can_pause);
  return [
    [title, (it) => [name(it), of(it) && pauseNote(of(it))]],
    ...others,
    ["Actions", (it) => canPause(it) && pauseButton(visit, kind, it.name, of(it)), "fit right"],
  ];
}

/** Gives a function that tells whether the caller may end one of these pauses. */
export async function resumable(visit, pauses) {
  if (mayAll("admin") || !may("admin")) return () => mayAll("admin");
  const kinds = ["job", "schedule", "automation"].filter((it) => pauses.some(({ kind }) => kind === it));
  const read = async (kind) => [kind, (await visit.get(`v1/${kind}s`)).items];
  const lists = new Map(await Promise.all(kinds.map(read)));
  return ({ kind, name }) => lists.get(kind)?.some((it) => it.name === name && it.can_pause);
}

/** Everything that is paused, also what no page lists any more. */
export function pausesCard(visit, pauses, canResume) {
  const columns = [
    ["Kind", (it) => it.kind, "fit"],
    ["Name", (it) => [h("span", { class: "name" }, it.name), pauseNote(it)]],
    ["Actions", (it) => canResume(it) && pauseButton(visit, it.kind, it.name, it), "fit right"],
  ];
  const key = (it) => `${it.kind} ${it.name}`;
  return pauses.length > 0 && ui.card("Paused", ui.table(columns, pauses, key));
}
