// The editor of a run's parameters: fields, or one JSON object. Switching loses nothing typed.

import { h, show } from "../parts/dom.js";
import { field, place, readAll, textarea, Unreadable } from "../parts/fields.js";
import { exampleOf, fieldsOf, readJson } from "../parts/schema.js";
import { muted } from "../parts/widgets.js";
import { isObject } from "../shell/json.js";

/** `read()` gives the parameters, or null after marking a mistake. `place` marks the API's. */
export function paramsEditor(schema) {
  const fields = fieldsOf(schema);
  // A secret keeps its own field beside the JSON, so that it is not put on the screen.
  const secrets = fields.filter((it) => it.secret);
  const plain = fields.filter((it) => !it.secret);
  // For what fields cannot say: null, an empty string, line breaks, or a name of **kwargs.
  const whole = field("params", textarea({ rows: 8 }), {
    label: "Parameters",
    kind: "JSON object",
    read: readWhole,
  });
  whole.node.classList.add("whole");
  const node = h("div", { class: "fields" });
  const toggle = h("button", { class: "quiet", type: "button" });
  let asJson = false;

  function readWhole(text) {
    const example = exampleOf(schema, schema);
    const values = readJson(text, example) ?? {};
    if (!isObject(values)) throw new Unreadable(`is not an object. Write it like ${example}`);
    const twice = secrets.find((it) => it.control.value && Object.hasOwn(values, it.name));
    if (twice) throw new Unreadable(`${twice.name} is also in its own field: keep one of the two`);
    return values;
  }

  function toJson() {
    const values = readAll(plain);
    if (values) whole.control.value = JSON.stringify(values, null, 2);
    return Boolean(values);
  }

  function toFields() {
    const values = readAll([whole])?.params;
    if (!values) return false;
    const texts = Object.entries(values).map(([name, value]) => {
      const own = fields.find((it) => it.name === name);
      return { name, own, text: own?.textOf(value) };
    });
    const unfit = texts.filter(({ text }) => text === undefined).map(({ name }) => name);
    if (unfit.length) {
      const message = `No field can hold what ${unfit.join(", ")} has here. Run it from here, or take that out.`;
      place([{ field: whole.name, message }], [whole]);
      return false;
    }
    for (const it of plain) it.control.value = "";
    for (const { own, text } of texts) own.control.value = text;
    whole.control.value = "";
    return true;
  }

  function draw() {
    const shown = (asJson ? [whole, ...secrets] : fields).map((it) => it.node);
    show(node, shown.length ? shown : muted("It names no parameters."));
    show(toggle, asJson ? "Back to the fields" : "Edit as JSON");
  }

  toggle.onclick = () => {
    if (!(asJson ? toFields() : toJson())) return;
    asJson = !asJson;
    draw();
  };
  draw();
  return {
    node,
    toggle,
    read() {
      if (!asJson) return readAll(fields);
      const [typed, hidden] = [readAll([whole]), readAll(secrets)];
      return typed && hidden && { ...typed.params, ...hidden };
    },
    place(errors) {
      if (!asJson) return place(errors, fields);
      const within = errors.map((it) => ({ ...it, field: `${whole.name}.${it.field}` }));
      return place(within, [whole]);
    },
  };
}
