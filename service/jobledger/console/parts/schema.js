// Turns the JSON Schema of a job's parameters into fields. The API does the validating.

import { exactNumber, parseExact } from "../shell/json.js";
import { field, input, select, textarea, Unreadable } from "./fields.js";

const BOUNDS = {
  minimum: "At least",
  exclusiveMinimum: "Above",
  maximum: "At most",
  exclusiveMaximum: "Below",
  pattern: "Matches",
};

export function fieldsOf(schema) {
  return Object.entries(schema.properties ?? {}).map(([name, property]) => {
    const it = resolve(property, schema);
    const { control, kind, read } = editor(it);
    const required = schema.required?.includes(name);
    control.ariaRequired = required ? "true" : null;
    const bounds = Object.entries(BOUNDS)
      .filter(([key]) => key in it)
      .map(([key, text]) => `${text} ${written(it[key])}.`);
    return field(name, control, {
      kind: required ? `${kind}, required` : kind,
      hint: [it.description, ...bounds].filter(Boolean).join(" "),
      // A blank is left out, so that the job's own default applies.
      read: (text) => (text === "" ? undefined : read(text)),
    });
  });
}

export function readJson(text) {
  if (!text.trim()) return undefined;
  try {
    return parseExact(text.trim());
  } catch (error) {
    throw new Unreadable(`is not JSON: ${error.message}`);
  }
}

/** Looks through references, and through "or null". */
function resolve({ $ref, anyOf, ...own }, root) {
  if ($ref) return { ...resolve(root.$defs?.[$ref.split("/").pop()] ?? {}, root), ...own };
  const options = anyOf?.filter((option) => option.type !== "null");
  return options?.length === 1 ? { ...resolve(options[0], root), ...own } : own;
}

function editor(it) {
  const placeholder = "default" in it && it.default !== null && written(it.default);
  const choices = it.enum ?? ("const" in it ? [it.const] : it.type === "boolean" && [true, false]);
  if (choices) {
    const blank = ["", placeholder ? `${placeholder} (default)` : ""];
    const control = select([blank, ...choices.map((choice, n) => [n, written(choice)])]);
    return { control, kind: it.type ?? "choice", read: (n) => choices[n] };
  }
  if (it.type === "integer" || it.type === "number") {
    // A number input would pass the value through a double.
    const read = (text) => exactNumber(text.trim());
    return { control: input({ placeholder }), kind: it.type, read };
  }
  if (it.type === "string") {
    const secret = it.writeOnly && { type: "password", autocomplete: "new-password" };
    const kind = secret ? "secret" : (it.format ?? "string");
    return { control: input({ placeholder, ...secret }), kind, read: String };
  }
  const example = placeholder ? JSON.stringify(it.default) : { array: "[]", object: "{}" }[it.type];
  const kind = it.type ? `JSON ${it.type}` : "JSON";
  return { control: textarea({ placeholder: example }), kind, read: readJson };
}

const written = (value) => (typeof value === "string" ? value : JSON.stringify(value));
