// Labelled controls, each with a place for its error.

import { h, show } from "./dom.js";

let made = 0;

/** A value that cannot even be sent. */
export class Unreadable extends Error {}

/** `read` gives the value to send, or undefined to leave it out. `tool` stands by the label. */
export function field(name, control, { label = name, kind, hint, read, tool } = {}) {
  const id = `field-${made++}`;
  const error = h("p", { class: "error", id: `${id}-error` });
  control.id = id;
  control.setAttribute("aria-describedby", `${id}-hint ${id}-error`);
  const complain = (message) => {
    show(error, message);
    control.ariaInvalid = message ? "true" : null;
  };
  control.addEventListener("input", () => complain(null));
  const node = h(
    "div",
    { class: "field", key: id },
    h("div", {}, h("label", { for: id }, label), kind && h("span", { class: "kind" }, kind), tool),
    control,
    hint && h("p", { class: "hint", id: `${id}-hint` }, hint),
    error,
  );
  return { name, node, control, complain, read: () => read(control.value) };
}

export const input = (props = {}) =>
  h("input", { type: "text", autocomplete: "off", spellcheck: "false", ...props });

export const textarea = (props = {}) => h("textarea", { rows: 2, spellcheck: "false", ...props });

/** `options` are [value, text]. */
export const select = (options, chosen, props = {}) =>
  h(
    "select",
    props,
    options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
  );

/** The values by name, or null after marking each field that cannot be read. */
export function readAll(fields) {
  const values = [];
  const errors = [];
  for (const it of fields) {
    it.complain(null);
    try {
      values.push([it.name, it.read()]);
    } catch (error) {
      if (!(error instanceof Unreadable)) throw error;
      errors.push({ field: it.name, message: error.message });
    }
  }
  if (!errors.length) return Object.fromEntries(values.filter(([, value]) => value !== undefined));
  place(errors, fields);
  return null;
}

/** Puts the API's errors beside their fields, and says whether each found one. */
export function place(errors, fields) {
  let placed = 0;
  for (const it of fields) {
    const own = errors.filter(({ field }) => `${field}.`.startsWith(`${it.name}.`));
    const said = own.map(({ field, message }) =>
      field === it.name ? message : `${field.slice(it.name.length + 1)}: ${message}`,
    );
    it.complain(said.join("; "));
    if (own.length && !placed) {
      it.node.closest("details")?.setAttribute("open", "");
      it.control.focus();
    }
    placed += own.length;
  }
  return placed > 0 && placed >= errors.length;
}
