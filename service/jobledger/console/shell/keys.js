// Keyboard shortcuts. None of them changes anything on the server.

import { inform } from "../parts/dialogs.js";
import { h } from "../parts/dom.js";
import { go, href } from "./address.js";

const HELP = [
  [["1", "9"], " – ", "Go to a section"],
  [["j", "k"], " ", "Next or previous row"],
  [["Enter"], "", "Open the row"],
  [["/"], "", "Filter"],
  [["Esc"], "", "Leave a field, or close a dialog"],
  [["?"], "", "Show this list"],
];

export function showKeys() {
  const rows = HELP.map(([[first, second], between, does]) => [
    h("dt", {}, h("kbd", {}, first), between, second && h("kbd", {}, second)),
    h("dd", {}, does),
  ]);
  inform("Keyboard shortcuts", h("dl", { class: "facts" }, rows));
}

export function listenToKeys(sections) {
  const actions = new Map([
    ...[...sections.keys()].map((name, n) => [String(n + 1), () => go(href(name))]),
    ["j", () => step(1)],
    ["k", () => step(-1)],
    ["/", () => document.querySelector("input[type=search]")?.focus()],
    ["?", showKeys],
  ]);
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (document.querySelector("dialog[open]")) return;
    if (event.key === "Escape") closeMenu();
    if (event.target.matches("input, textarea, select")) {
      if (event.key !== "Escape") return;
      // Else the browser would also empty a search field.
      event.preventDefault();
      event.target.blur();
    } else if (actions.has(event.key)) {
      event.preventDefault();
      actions.get(event.key)();
    }
  });
}

function closeMenu() {
  const menu = document.querySelector("#bar details[open]");
  menu?.removeAttribute("open");
  menu?.firstChild.focus();
}

function step(by) {
  const stops = [...document.querySelectorAll("[data-stop]")];
  const row = document.activeElement.closest("tr");
  const at = stops.findIndex((stop) => row?.contains(stop));
  stops[at < 0 ? 0 : at + by]?.focus();
}
