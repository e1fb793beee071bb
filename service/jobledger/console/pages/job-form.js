// The form that submits a run.

import { attempt } from "../parts/dialogs.js";
import { h } from "../parts/dom.js";
import { field, input, place, readAll, select, textarea, Unreadable } from "../parts/fields.js";
import { go, href } from "../shell/address.js";
import { start } from "../shell/api.js";
import { paramsEditor } from "./job-params.js";

const PRIORITIES = [["", "The job's own"], ...["high", "normal", "low"].map((it) => [it, it])];
const AFTER_FAILURE = [
  ["", "Cancel this run"],
  ["run", "Run it anyway"],
];

export function jobForm(job) {
  const params = paramsEditor(job.params_schema);
  const options = optionFields();
  const outcome = h("div", {});
  const button = h("button", { class: "primary" }, job.approval ? "Ask for approval" : "Run");
  const onclick = () => attempt(preview, outcome, () => submit({ preview: true }));
  const preview = job.preview && h("button", { type: "button", onclick }, "Preview");

  async function submit(more) {
    const [request, values] = [readAll(options), params.read()];
    if (!request || !values) return;
    try {
      const body = { job: job.name, params: values, ...request, ...more };
      go(href("runs", (await start("v1/runs", body)).id));
    } catch (problem) {
      const errors = problem.errors ?? [];
      const placed =
        problem.code === "invalid_params" ? params.place(errors) : place(errors, options);
      if (!placed) throw problem;
    }
  }

  const onsubmit = (event) => {
    event.preventDefault();
    attempt(button, outcome, submit);
  };
  return h(
    "form",
    { class: "body", novalidate: true, onsubmit },
    params.node,
    h(
      "details",
      {},
      h("summary", {}, "Start time, labels, priority, run-once key and runs to wait for"),
      h(
        "div",
        { class: "fields" },
        options.map(({ node }) => node),
      ),
    ),
    outcome,
    h("div", { class: "actions" }, button, preview, params.toggle),
  );
}

function timeField(name, label, hint) {
  const time = input({ type: "datetime-local", max: "9999-12-31T23:59" });
  const read = (text) => {
    // A half-typed time reads as blank, which would start the run now.
    if (time.validity.badInput) throw new Unreadable("needs both a date and a time");
    return text ? new Date(text).toISOString() : undefined;
  };
  return field(name, time, { label, hint, read });
}

function optionFields() {
  return [
    timeField("run_at", "Not before", "In your time zone."),
    timeField("start_by", "Not after", "It is canceled if it has not started by then."),
    field("labels", textarea({ rows: 2, placeholder: "team=platform" }), {
      label: "Labels",
      hint: "One name=value a line.",
      read: readLabels,
    }),
    field("priority", select(PRIORITIES, ""), {
      label: "Priority",
      read: (text) => text || undefined,
    }),
    field("once", input(), {
      label: "Run-once key",
      hint: "Such as fix-emails-2030. No second run with this key is accepted.",
      read: (text) => text.trim() || undefined,
    }),
    field("after", textarea(), {
      label: "Wait for runs",
      hint: "One run id a line.",
      read: (text) => text.match(/[^\s,]+/g) ?? undefined,
    }),
    field("after_failure", select(AFTER_FAILURE, ""), {
      label: "If one of those does not succeed",
      read: (text) => text || undefined,
    }),
  ];
}

function readLabels(text) {
  const pair = (line) => {
    const match = line.trim().match(/^([^=]+?)\s*=\s*(.*)$/);
    if (!match) throw new Unreadable(`"${line.trim()}" is not name=value`);
    return match.slice(1);
  };
  return Object.fromEntries(
    text
      .split("\n")
      .filter((line) => line.trim())
      .map(pair),
  );
}
