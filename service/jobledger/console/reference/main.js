// Starts Swagger UI, with each operation's scope beside its name.

const spec = await (await fetch("openapi.json")).json();
// Only the browser knows the prefix that a proxy has stripped.
spec.servers = [{ url: new URL(".", location).href.slice(0, -1) }];
const NEEDS = { public: "no token", any: "any token" };
for (const operation of Object.values(spec.paths).flatMap(Object.values)) {
  const scope = operation["x-scope"];
  operation.summary += ` · ${NEEDS[scope] ?? `scope: ${scope}`}`;
}
// A screen reader cannot reach a link inside a button. Opening an operation still sets the address.
const plugins = [() => ({ components: { DeepLink: ({ text }) => text } })];
SwaggerUIBundle({ spec, dom_id: "#reference", deepLinking: true, validatorUrl: null, plugins });
