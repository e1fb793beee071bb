// A table of runs.

import { href } from "../shell/address.js";
import { h } from "./dom.js";
import { count, relative } from "./format.js";
import {
  ago,
  meter,
  muted,
  none,
  runBadge,
  shorten,
  stop,
  summary,
  table,
  took,
} from "./widgets.js";

const COLUMNS = [
  ["State", runBadge, "fit"],
  ["Job", (run) => stop(href("runs", run.id), run.job || run.id), "job"],
  ["Details", details, "wide fill"],
  ["From", source, "wide from"],
  ["Created", (run) => ago(run.created_at), "fit right"],
  ["Took", (run) => took(run) ?? none(), "fit right roomy"],
];

export const runTable = (runs) => table(COLUMNS, runs, (run) => run.id);

export function progress({ done, total }) {
  const text = total ? `${count(done)} of ${count(total)}` : `${count(done)} done`;
  return h("span", { class: "progress" }, total ? meter(done, total) : null, muted(text));
}

function source({ origin, created_by }) {
  // A schedule or a rule signs as "schedule:NAME" or "automation:NAME".
  const who = created_by?.startsWith(`${origin}:`)
    ? created_by.slice(origin.length + 1)
    : created_by;
  return [origin, who && muted(` · ${who}`)];
}

function details(run) {
  if (run.state === "running" && run.progress) return progress(run.progress);
  if (run.error && run.state !== "succeeded") {
    const text = shorten([run.error.type, run.error.message].filter(Boolean).join(": "));
    return h("span", { class: `cause ${run.state}`, title: text }, text);
  }
  if (run.state === "queued" && new Date(run.run_at) > Date.now()) {
    return muted(`starts ${relative(run.run_at)}`);
  }
  return h("code", { class: "muted" }, summary(run.params));
}
