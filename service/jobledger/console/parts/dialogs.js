// Dialogs that confirm or inform, and the guard on a button whose action is under way.

import { href } from "../shell/address.js";
import { Problem } from "../shell/api.js";
import { isLate, moveOn } from "../shell/late.js";
import { h, show } from "./dom.js";
import { toast } from "./toasts.js";
import { runLink, sentence, when } from "./widgets.js";

/** The dialog stays until `act` has worked, and shows why it has not. */
export function confirm({ title, content, verb, danger = false, act }) {
  if (isLate()) return;
  const outcome = h("div", {});
  const button = h("button", { class: danger ? "danger solid" : "primary" }, verb);
  const dialog = open(title, [content, outcome], "Not now", button);
  const back = button.previousSibling;
  // At once, since the event `close` may come after the answer.
  const dismissed = () => button.ariaDisabled && moveOn();
  back.addEventListener("click", dismissed);
  dialog.oncancel = dismissed;
  dialog.firstChild.onsubmit = (event) => {
    event.preventDefault();
    attempt(button, outcome, async () => {
      show(back, "Close");
      show(outcome, h("p", { class: "under-way" }, "Under way. Closing this does not stop it."));
      try {
        await act();
      } finally {
        show(back, "Not now");
        show(outcome);
      }
      if (!dialog.open && isLate()) toast(`Done: ${title.replace(/\?$/, ".")}`);
      dialog.close();
    });
  };
}

export function inform(title, content) {
  if (!isLate()) open(title, content, "Close");
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

/** Does `act`, but not while it is still under way, and puts a refusal into `outcome`. */
export async function attempt(button, outcome, act) {
  // Not `disabled`, which would take the focus away.
  if (button.ariaDisabled) return;
  button.ariaDisabled = "true";
  show(outcome);
  try {
    await act();
  } catch (error) {
    // A read ends with its page.
    if (error.name === "AbortError") return;
    if (!(error instanceof Problem)) throw error;
    show(outcome, refusal(error));
    // Its dialog may have been closed, or its page left, in the meantime.
    const isSeen = outcome.isConnected && !outcome.closest("dialog:not([open])");
    if (!isSeen && error.status !== 401) {
      toast(`${button.textContent}: ${sentence(error.message)}`);
    }
  } finally {
    button.ariaDisabled = null;
  }
}

/** In place of the service's own words, whose time is in UTC. */
const alreadyRan = ({ key, created_by, created_at, outcome }) => [
  `"${key}" may run only once, and was run by ${created_by ?? "anonymous"} on `,
  when(created_at),
  ` (${outcome ?? "unfinished"}). Release its key to allow one more run.`,
];

function wordsOf({ status, code, guard, message }) {
  if (status === 401) return "Nothing was done, since you had to sign in. Try again.";
  return code === "already_ran" && guard ? alreadyRan(guard) : sentence(message);
}

const refusal = (problem) =>
  h(
    "p",
    { class: "refusal", role: "alert" },
    wordsOf(problem),
    problem.runId && [" ", runLink(problem.runId, "View that run")],
    problem.guard && [
      " · ",
      h("a", { href: href("manifest", null, { key: problem.guard.key }) }, "View its key"),
    ],
  );

function open(title, content, dismiss, button) {
  // The first button gets the focus, so a stray Enter confirms nothing.
  const back = h("button", { type: "button", onclick: () => dialog.close() }, dismiss);
  const dialog = h(
    "dialog",
    { "aria-label": title },
    h("form", {}, h("h2", {}, title), content, h("div", { class: "actions" }, back, button)),
  );
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
  (dialog.querySelector("input") ?? back).focus();
  return dialog;
}
