// Turns the JSON Schema of a job's parameters into fields. The API does the validating.

import { exactNumber, parseExact } from "../shell/json.js";
import { h } from "./dom.js";
import { field, input, select, textarea, Unreadable } from "./fields.js";

const BOUNDS = {
  minimum: "At least",
  exclusiveMinimum: "Above",
  maximum: "At most",
  exclusiveMaximum: "Below",
  pattern: "Matches",
};
const EXAMPLES = { string: "text", integer: 1, number: 1.5, boolean: true };
const EXAMPLE_DEPTH = 3;

/**
 * One field for each parameter. Beside what any field has, `secret` says that it hides its text,
 * and `textOf(value)` gives the text that stands for a value, or undefined if none does.
 */
export function fieldsOf(schema) {
  return Object.entries(schema.properties ?? {}).map(([name, property]) => {
    const it = resolve(property, schema);
    const secret = holdsSecret(property, schema);
    const { control, kind, read, write } = editor(it, schema, secret);
    const required = schema.required?.includes(name);
    control.ariaRequired = required ? "true" : null;
    const bounds = Object.entries(BOUNDS)
      .filter(([key]) => key in it)
      .map(([key, text]) => `${text} ${written(it[key])}.`);
    const made = field(name, control, {
      kind: required ? `${kind}, required` : kind,
      hint: [it.description, ...bounds].filter(Boolean).join(" "),
      // A blank is left out, so that the job's own default applies.
      read: (text) => (text === "" ? undefined : read(text)),
      tool: secret && revealer(name, control),
    });
    const textOf = (value) => {
      const text = write(value);
      return text && same(read(text), value) ? text : undefined;
    };
    return { ...made, secret, textOf };
  });
}

/** The parser's own message is not shown, since it quotes the text, which may be secret. */
export function readJson(text, example) {
  if (!text.trim()) return undefined;
  try {
    return parseExact(text.trim());
  } catch (error) {
    const place = error.message.match(/line \d+ column \d+/);
    throw new Unreadable(`is not JSON${place ? ` at ${place}` : ""}. Write it like ${example}`);
  }
}

/** JSON text with the shape that `part` of the schema `root` asks for. */
export const exampleOf = (part, root) => JSON.stringify(example(part, root, EXAMPLE_DEPTH));

function example(part, root, depth) {
  const it = resolve(part, root);
  const inner = (schema) => (depth ? example(schema, root, depth - 1) : null);
  if (it.anyOf ?? it.oneOf) return inner((it.anyOf ?? it.oneOf)[0]);
  if (it.enum || "const" in it) return it.enum?.[0] ?? it.const;
  if (it.type === "array") return (it.prefixItems ?? [it.items ?? {}, it.items ?? {}]).map(inner);
  if (it.type !== "object") return EXAMPLES[it.type] ?? EXAMPLES.string;
  const properties = it.properties ?? { name: { ...it.additionalProperties } };
  const names = it.required ?? Object.keys(properties).slice(0, 1);
  return Object.fromEntries(names.map((name) => [name, inner(properties[name] ?? {})]));
}

const target = ($ref, root) => root.$defs?.[$ref.split("/").pop()] ?? {};

/** Looks through references, through "or null", and through the two forms of a decimal. */
function resolve({ $ref, anyOf, ...own }, root) {
  if ($ref) return { ...resolve(target($ref, root), root), ...own };
  if (!anyOf) return own;
  const options = anyOf.filter((option) => option.type !== "null");
  const single = options.length === 1 || options.every((option) => option.format === "decimal");
  return single ? { ...resolve(options[0] ?? {}, root), ...own } : { anyOf, ...own };
}

function holdsSecret(part, root, followed = new Set()) {
  if (part === null || typeof part !== "object") return false;
  const parts = Object.values(part);
  if (typeof part.$ref === "string" && !followed.has(part.$ref)) {
    followed.add(part.$ref);
    parts.push(target(part.$ref, root));
  }
  return part.writeOnly === true || parts.some((it) => holdsSecret(it, root, followed));
}

function editor(it, root, secret) {
  const placeholder = "default" in it && it.default !== null && written(it.default);
  const hidden = secret && { type: "password", autocomplete: "new-password" };
  const line = (kind, read) => ({
    control: input({ placeholder, ...hidden }),
    kind: secret ? "secret" : kind,
    read,
    write: (value) => value !== null && !/[\r\n]/.test(written(value)) && written(value),
  });
  const choices = it.enum ?? ("const" in it ? [it.const] : it.type === "boolean" && [true, false]);
  if (choices && !secret) {
    const blank = ["", placeholder ? `${placeholder} (default)` : ""];
    return {
      control: select([blank, ...choices.map((choice, n) => [n, written(choice)])]),
      kind: it.type ?? "choice",
      read: (n) => choices[n],
      write: (value) => String(choices.findIndex((choice) => same(choice, value))),
    };
  }
  if (it.type === "integer" || it.type === "number") {
    // A number input would pass the value through a double.
    return line(it.format ?? it.type, (text) => exactNumber(text.trim()));
  }
  if (it.type === "string") return line(it.format ?? "string", String);
  const shape = exampleOf(it, root);
  const props = { placeholder: placeholder ? JSON.stringify(it.default) : `like ${shape}` };
  return {
    control: secret ? input({ ...props, ...hidden }) : textarea(props),
    kind: [secret && "secret", "JSON", it.type].filter(Boolean).join(" "),
    read: (text) => readJson(text, shape),
    write: (value) => JSON.stringify(value),
  };
}

/** The button that shows a hidden field's text, and hides it again. */
function revealer(name, control) {
  const onclick = ({ target }) => {
    const shown = control.type === "password";
    control.type = shown ? "text" : "password";
    target.ariaPressed = String(shown);
  };
  const props = { type: "button", class: "quiet reveal", "aria-pressed": "false", onclick };
  return h("button", { ...props, "aria-label": `Show ${name}` }, "Show");
}

const written = (value) => (typeof value === "string" ? value : JSON.stringify(value));

const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);
