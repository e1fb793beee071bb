// JSON whose numbers keep their digits, which a JavaScript number does only up to 2^53.

const USERS_OWN = new Set(["params", "result", "checkpoint", "params_schema", "match"]);
const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/;

/** A number that JavaScript would write differently stays as its text. */
export function parseExact(text) {
  return JSON.parse(text, (_, value, { source }) =>
    typeof value === "number" && String(value) !== source ? JSON.rawJSON(source) : value,
  );
}

/** Users' values stay exact, and the API's own numbers can be calculated with. */
export const parseAnswer = (text) => calculable(parseExact(text));

function calculable(value) {
  if (JSON.isRawJSON(value)) return Number(value.rawJSON);
  if (value && typeof value === "object") {
    for (const key of Object.keys(value)) {
      if (!USERS_OWN.has(key)) value[key] = calculable(value[key]);
    }
  }
  return value;
}

/** Anything else stays text, for the API to refuse in its own words. */
export const exactNumber = (text) => (NUMBER.test(text) ? JSON.rawJSON(text) : text);

export const isObject = (value) =>
  value !== null && typeof value === "object" && !Array.isArray(value) && !JSON.isRawJSON(value);
