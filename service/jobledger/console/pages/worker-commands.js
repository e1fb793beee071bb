// The buttons and dialogs that give a worker its commands.

import { confirm } from "../parts/dialogs.js";
import { h } from "../parts/dom.js";
import { field, input, readAll } from "../parts/fields.js";
import { toast } from "../parts/toasts.js";
import { sentence } from "../parts/widgets.js";
import { call } from "../shell/api.js";

const UNTIL = "This lasts until the worker restarts.";
const ARGUMENTS_DIFFER =
  "On RabbitMQ, a priority or quorum queue that the app does not define in the same way stops the worker.";

// Each command's button, what it does, and the arguments that its dialog asks for.
const COMMANDS = {
  drain: ["Drain", "It finishes its runs, and takes no more until it is restarted.", []],
  shutdown: ["Shut down", "It finishes its running tasks, and exits.", []],
  grow: ["Grow pool", UNTIL, ["by"]],
  shrink: ["Shrink pool", `Only idle processes are stopped. ${UNTIL}`, ["by"]],
  autoscale: ["Autoscale", UNTIL, ["min", "max"]],
  restart_pool: ["Restart pool", "Each process is replaced once its task has ended.", []],
  add_queue: ["Add queue", `A queue that does not exist is created. ${ARGUMENTS_DIFFER} ${UNTIL}`, ["queue"]],
  remove_queue: ["Remove", `The queue and its messages stay in the broker. ${UNTIL}`, []],
  rate_limit: ["Rate limit", `Each worker has its own limit. ${UNTIL}`, ["rate"]],
  time_limit: ["Time limits", `A blank lifts the limit. ${UNTIL}`, ["soft_seconds", "hard_seconds"]],
};

const text = (value) => value.trim() || undefined;
// What is no number goes as it is, for the service to refuse.
const number = (value) => text(value) && (Number.isFinite(+value) ? +value : value);

const ARGUMENTS = {
  by: { label: "Processes", read: number },
  min: { label: "Fewest processes", read: number },
  max: { label: "Most processes", read: number },
  queue: { label: "Queue", read: text },
  rate: { label: "Rate", hint: "Such as 10/s, 100/m or 5/h. 0 lifts the limit.", read: text },
  soft_seconds: { label: "Soft limit, in seconds", read: number },
  hard_seconds: { label: "Hard limit, in seconds", read: number },
  reason: { label: "Reason", hint: "Optional.", read: text },
};

export const workerPath = (name) => `v1/workers/${encodeURIComponent(name)}`;

/** `fixed` is the queue or task of the button's row. `values` fill the dialog's fields. */
export function commandButton(visit, command, fixed = {}, values = { by: 1 }) {
  const [verb, effect, names] = COMMANDS[command];
  const [subject] = Object.values(fixed);
  const label = subject ? `${verb}: ${subject}` : verb;
  function ask() {
    const fields = [...names, "reason"].map((name) =>
      field(name, input({ value: values[name] ?? "" }), ARGUMENTS[name]),
    );
    confirm({
      title: `${label} (${visit.id})`,
      content: [h("p", {}, effect), fields.map((it) => it.node)],
      verb,
      danger: command === "shutdown" || command === "drain",
      async act() {
        const body = { command, ...fixed, ...readAll(fields) };
        const { detail } = await call("POST", `${workerPath(visit.id)}/control`, { body });
        toast(sentence(detail));
        visit.refresh();
      },
    });
  }
  const props = { key: label, class: subject && "quiet", "aria-label": label, onclick: ask };
  return h("button", props, verb);
}
