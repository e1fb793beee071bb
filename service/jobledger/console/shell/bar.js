// The bar at the top: sections, theme, and who is signed in.

import { h, show } from "../parts/dom.js";
import { icon } from "../parts/icons.js";
import { href } from "./address.js";
import { showKeys } from "./keys.js";
import { may, session } from "./session.js";

const THEMES = ["system", "light", "dark"];
// The other sections are under More.
const TABS = 7;
const TABS_ON_A_PHONE = 4;
const KEY = "jobledger theme";

export function showBar(sections, current) {
  const theme = THEMES.find((it) => it === localStorage.getItem(KEY)) ?? THEMES[0];
  document.documentElement.dataset.theme = theme;
  const nextTheme = () => {
    localStorage.setItem(KEY, THEMES[(THEMES.indexOf(theme) + 1) % THEMES.length]);
    showBar(sections, current);
  };
  const { caller, token } = session;
  show(
    document.getElementById("bar"),
    h(
      "a",
      { class: "brand", href: href("overview") },
      h("img", { src: "console/icon.svg", alt: "" }),
      "jobledger",
    ),
    h("nav", { "aria-label": "Sections" }, caller && tabs(sections, current)),
    h(
      "div",
      { class: "tools" },
      h("a", { class: "button quiet", href: "docs", title: "API reference" }, "API"),
      tool("keyboard", "Keyboard shortcuts", showKeys),
      tool(theme, `Theme: ${theme}`, nextTheme),
      caller?.name &&
        h("span", { class: "caller", title: `Scopes: ${caller.scopes.join(", ")}` }, caller.name),
      caller && token && tool("exit", "Sign out", () => session.signOut()),
    ),
  );
}

function tabs(sections, current) {
  const offered = [...sections].filter(([, { scope }]) => !scope || may(scope));
  const at = offered.findIndex(([name]) => name === current);
  const links = (from, to, kind) =>
    offered
      .slice(from, to)
      .map(([name, { title }]) =>
        h("a", { href: href(name), class: kind, "aria-current": name === current && "page" }, title),
      );
  const holds = at >= TABS ? "current" : at >= TABS_ON_A_PHONE && "current-on-a-phone";
  return [
    links(0, TABS_ON_A_PHONE),
    links(TABS_ON_A_PHONE, TABS, "roomy"),
    h(
      "details",
      {},
      h("summary", { class: holds }, "More"),
      h("div", {}, links(TABS_ON_A_PHONE, TABS, "on-a-phone"), links(TABS)),
    ),
  ];
}

addEventListener("click", ({ target }) => {
  if (!target.closest("#bar summary")) document.querySelector("#bar details")?.removeAttribute("open");
});

const tool = (shape, label, onclick) =>
  h(
    "button",
    { class: `quiet tool ${shape}`, title: label, "aria-label": label, onclick },
    icon(shape),
  );
