// Serves npm's `oidc-provider` on loopback, as the JSON file in the first argument describes it.

import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

const settings = JSON.parse(readFileSync(process.argv[2]));
const { default: Provider } = await import(settings.module);

const provider = new Provider(settings.issuer, {
  clients: settings.clients,
  jwks: settings.jwks,
  cookies: { keys: ["only for tests"] },
  pkce: { required: () => true },
  claims: { openid: ["sub"], profile: ["preferred_username", "groups", "realm_access"] },
  conformIdTokenClaims: false,
  issueRefreshToken: () => true,
  rotateRefreshToken: true,
  // Its own login page loads a font from the internet.
  features: { devInteractions: { enabled: false } },
  findAccount: (_, sub) => ({
    accountId: sub,
    claims: () => ({ sub, preferred_username: sub, ...settings.people[sub] }),
  }),
});

async function logIn(request, response) {
  if (request.method === "GET") {
    response.setHeader("Content-Type", "text/html");
    return response.end(
      '<link rel="icon" href="data:,"><form method="post"><label>Login<input name="login"></label>' +
        '<button>Continue</button><button name="refuse" value="1">Refuse</button></form>',
    );
  }
  const form = new URLSearchParams(await text(request));
  if (form.has("refuse")) {
    return provider.interactionFinished(request, response, { error: "access_denied" });
  }
  const { params } = await provider.interactionDetails(request, response);
  const accountId = form.get("login");
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  await provider.interactionFinished(request, response, result);
}

const rest = provider.callback();
createServer((request, response) =>
  (request.url.startsWith("/interaction/") ? logIn : rest)(request, response),
).listen(settings.port, settings.host);
