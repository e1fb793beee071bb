// The form that sends a task to the monitored Celery app.

import { attempt } from "../parts/dialogs.js";
import { h, show } from "../parts/dom.js";
import { field, input, place, readAll, textarea, Unreadable } from "../parts/fields.js";
import { readJson } from "../parts/schema.js";
import { card, code, empty, heading } from "../parts/widgets.js";
import { go, href } from "../shell/address.js";
import { start } from "../shell/api.js";

export function sendTaskPage(visit) {
  visit.load(async () => {
    const { items } = await visit.get("v1/celery/tasks");
    const how = ["Name the tasks that may be sent in the setting ", code("celery_send"), "."];
    show(
      visit.root,
      heading("Send a Celery task"),
      items.length ? card("Task", form(items)) : empty("No task may be sent", how),
    );
  });
}

function form(patterns) {
  const text = (it) => it.trim() || undefined;
  const json = (name, label, kind, placeholder) =>
    field(name, textarea({ placeholder }), { label, kind, read: (it) => readJson(it, placeholder) });
  const number = (name, label, hint) =>
    field(name, input({ inputmode: "decimal" }), { label, hint, read: readNumber });
  const fields = [
    field("task", input(), {
      label: "Name",
      hint: `Allowed: ${patterns.join(", ")}`,
      read: text,
    }),
    json("args", "Arguments", "JSON array", "[1, 2]"),
    json("kwargs", "Keyword arguments", "JSON object", '{"order": 17}'),
    field("queue", input({ placeholder: "celery" }), {
      label: "Queue",
      hint: "The app's own routes do not apply.",
      read: text,
    }),
    number("countdown", "Delay", "In seconds."),
    number("expires", "Expires after", "In seconds. A task that has not started is then canceled."),
    number("priority", "Priority", "On Redis 0 is the highest, and on RabbitMQ the lowest."),
  ];
  const outcome = h("div", {});
  const button = h("button", { class: "primary" }, "Send");

  async function send() {
    const request = readAll(fields);
    if (!request) return;
    try {
      go(href("runs", (await start("v1/celery/tasks", request)).id));
    } catch (problem) {
      if (!place(problem.errors ?? [], fields)) throw problem;
    }
  }

  const onsubmit = (event) => {
    event.preventDefault();
    attempt(button, outcome, send);
  };
  return h(
    "form",
    { class: "body", novalidate: true, onsubmit },
    h(
      "div",
      { class: "fields" },
      fields.map(({ node }) => node),
    ),
    outcome,
    h("div", { class: "actions" }, button),
  );
}

function readNumber(text) {
  if (!text.trim()) return undefined;
  if (!Number.isFinite(Number(text))) throw new Unreadable("is not a number");
  return Number(text);
}
