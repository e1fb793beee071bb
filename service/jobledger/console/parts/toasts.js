// Short notes of what an action did, in a corner of the window.

import { h } from "./dom.js";

const TOAST_MS = 10_000;

export function toast(...content) {
  const note = h("p", {}, content);
  document.getElementById("toasts").append(note);
  setTimeout(() => note.remove(), TOAST_MS);
}
