// The small pieces that pages are made of.

import { href } from "../shell/address.js";
import { isObject } from "../shell/json.js";
import { h } from "./dom.js";
import { count, duration, moment, relative, secondsBetween, words } from "./format.js";
import { icon } from "./icons.js";

export const STATES = ["queued", "running", "retrying", "succeeded", "failed", "canceled"];

const SUMMARY_CHARACTERS = 200;
// Past this, a span for each token would make the page slow.
const COLOURED_CHARACTERS = 20_000;
const TOKEN = /("(?:[^"\\]|\\.)*":?|-?\d[\d.eE+-]*|true|false|null)/;

export const sentence = (text) =>
  text.replace(/^./, (it) => it.toUpperCase()).replace(/[^.?)]$/, "$&.");

export const muted = (...content) => h("span", { class: "muted" }, content);

/** Muted text on a line of its own. */
export const note = (...content) => h("div", { class: "muted" }, content);

export const none = () => muted("–");

export const code = (text) => h("code", {}, text);

export const tag = (text, title) => h("span", { class: "tag", title }, text);

/** A filter that is in force. `without` is the page's address without it. */
export const chip = (text, without) =>
  h("a", { class: "chip", title: "Remove this filter", href: without }, text);

export const loading = () => h("p", { class: "loading", key: "loading" }, "Loading…");

export const empty = (title, ...lines) =>
  h(
    "div",
    { class: "empty" },
    h("h2", {}, title),
    lines.map((it) => it && h("p", {}, it)),
  );

export const heading = (title, about, ...actions) =>
  h(
    "div",
    { class: "heading" },
    h("div", {}, h("h1", {}, title), about && h("p", { class: "about" }, about)),
    h("div", { class: "actions" }, actions),
  );

export const card = (title, ...content) =>
  h(
    "section",
    { class: "card", key: title, "aria-label": title },
    h("header", {}, h("h2", {}, title)),
    content,
  );

export const body = (...content) => h("div", { class: "body" }, content);

/** Rows of [name, value]. One without a value is left out. */
export const facts = (rows) =>
  h(
    "dl",
    { class: "facts" },
    rows
      .filter(([, value]) => value)
      .map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );

export const badge = (state, text = state) =>
  h("span", { class: `badge ${state}` }, icon(state), text);

/** A run's state. Wherever that is shown, a preview is marked. */
export const runBadge = (run) => [
  stateBadge(run),
  run.preview && [" ", tag("preview", "The job was told to change nothing")],
];

function stateBadge({ state, reason, cancel_requested, finished_at, pause, approval }) {
  if (cancel_requested && !finished_at) return badge(state, "canceling");
  if (pause) return badge(state, state === "running" ? "pausing" : "paused");
  if (approval?.status === "waiting") return badge(state, "needs approval");
  if (approval?.status === "rejected") return badge(state, "rejected");
  return badge(state, state === "failed" && reason && reason !== "error" ? words(reason) : state);
}

export const runLink = (id, text = id) => h("a", { href: href("runs", id) }, text);

export const jobLink = (name) => h("a", { href: href("jobs", name) }, name);

export const ago = (time) =>
  time ? h("time", { datetime: time, title: moment(time) }, relative(time)) : none();

export const when = (time) => time && h("time", { datetime: time, title: time }, moment(time));

export const took = (run) =>
  run.started_at && duration(secondsBetween(run.started_at, run.finished_at));

export const percent = (share) => `${(Math.min(Math.max(share, 0), 1) * 100).toFixed(2)}%`;

export const meter = (done, total) =>
  h(
    "span",
    {
      class: "meter",
      role: "meter",
      "aria-label": `${count(done)} of ${count(total)}`,
      "aria-valuenow": done,
      "aria-valuemax": total,
    },
    h("span", { style: { width: percent(total ? done / total : 0) } }),
  );

export function json(value) {
  const text = JSON.stringify(value, null, 2);
  const kind = (token) => (token.endsWith(":") ? "name" : token[0] === '"' ? "string" : "literal");
  const colour = (part, n) => (n % 2 ? h("span", { class: kind(part) }, part) : part);
  const content = text.length > COLOURED_CHARACTERS ? text : text.split(TOKEN).map(colour);
  return h("pre", { class: "json", tabindex: 0 }, content);
}

export const shorten = (text) =>
  text.length > SUMMARY_CHARACTERS ? `${text.slice(0, SUMMARY_CHARACTERS)}…` : text;

/** Parameters on one line. */
export function summary(params) {
  if (params === null) return "";
  const pair = ([name, value]) => `${name}=${JSON.stringify(value)}`;
  return shorten(
    isObject(params) ? Object.entries(params).map(pair).join(" ") : JSON.stringify(params),
  );
}

/**
 * Each column is [title, cell, classes]. A narrow window leaves out those with the class `wide`.
 * A click anywhere on a row follows its `stop`, if that is a link.
 */
export function table(columns, items, key) {
  const head = columns.map(([title, , kind]) => h("th", { class: kind, scope: "col" }, title));
  const row = (item) =>
    h(
      "tr",
      { key: key(item), onclick: followRow },
      columns.map(([title, cell, kind]) => h("td", { class: kind, "data-title": title }, cell(item))),
    );
  return h(
    "div",
    { class: "scroll" },
    h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, items.map(row))),
  );
}

/** In a narrow window, its table becomes a list in which each value has its column's title. */
export const labelled = (content) => h("div", { class: "labelled" }, content);

/** The link of a row at which `j` and `k` stop. */
export const stop = (address, text) =>
  h("a", { href: address, class: "name", "data-stop": true }, text);

function followRow(event) {
  if (event.target.closest("a, button") || !getSelection().isCollapsed) return;
  event.currentTarget.querySelector("a.name[data-stop]")?.click();
}
