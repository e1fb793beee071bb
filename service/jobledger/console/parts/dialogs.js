// Confirmations, and short notes of what an action did.

import { Problem } from "../shell/api.js";
import { h, show } from "./dom.js";
import { runLink, sentence } from "./widgets.js";

const TOAST_MS = 6000;

/** The dialog stays until `act` has worked, and shows why it has not. */
export function confirm({ title, content, verb, danger = false, act }) {
  const outcome = h("div", {});
  const button = h("button", { class: danger ? "danger solid" : "primary" }, verb);
  const dialog = open(title, [content, outcome], "Not now", button);
  dialog.firstChild.onsubmit = (event) => {
    event.preventDefault();
    attempt(button, outcome, async () => {
      await act();
      dialog.close();
    });
  };
}

export function inform(title, content) {
  open(title, content, "Close");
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
    if (!(error instanceof Problem)) throw error;
    // Its dialog may have been closed in the meantime.
    if (outcome.isConnected) show(outcome, refusal(error));
    else if (error.status !== 401) toast(sentence(error.message));
  } finally {
    button.ariaDisabled = null;
  }
}

export function toast(text) {
  const note = h("p", {}, text);
  document.getElementById("toasts").append(note);
  setTimeout(() => note.remove(), TOAST_MS);
}

const refusal = ({ message, runId }) =>
  h(
    "p",
    { class: "refusal", role: "alert" },
    sentence(message),
    runId && [" ", runLink(runId, "View that run")],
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
