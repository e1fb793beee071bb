// Starts Swagger UI.

const spec = await (await fetch("openapi.json")).json();
// Only the browser knows the prefix that a proxy has stripped.
spec.servers = [{ url: new URL(".", location).href.slice(0, -1) }];
SwaggerUIBundle({ spec, dom_id: "#reference", deepLinking: true, validatorUrl: null });
