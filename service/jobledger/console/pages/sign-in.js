// Asks for a token.

import { attempt } from "../parts/dialogs.js";
import { h, show } from "../parts/dom.js";
import { field, input } from "../parts/fields.js";
import { code } from "../parts/widgets.js";
import { call } from "../shell/api.js";
import { session } from "../shell/session.js";

export function signInPage(visit) {
  visit.title = "Sign in";
  const control = input({ type: "password", autocomplete: "current-password", required: true });
  const token = field("Token", control, {
    hint: ["The ", code("secret"), " of one of the service's ", code("[[tokens]]"), "."],
  });
  const remember = h("input", { type: "checkbox" });
  const button = h("button", { class: "primary" }, "Sign in");
  const outcome = h("div", {});

  async function signIn() {
    const secret = control.value.trim();
    if (!/^[ -~]+$/.test(secret)) return token.complain("A token has only ASCII characters.");
    try {
      session.signIn(await call("GET", "v1/me", { token: secret }), secret, remember.checked);
    } catch (problem) {
      if (problem.status !== 401) throw problem;
      token.complain("The service does not know this token.");
    }
  }

  const onsubmit = (event) => {
    event.preventDefault();
    attempt(button, outcome, signIn);
  };
  show(
    visit.root,
    h(
      "form",
      { class: "card sign-in", onsubmit },
      h("h1", {}, "Sign in"),
      session.reason && h("p", { class: "standing", role: "status" }, session.reason),
      token.node,
      h("label", { class: "check" }, remember, "Stay signed in on this device"),
      outcome,
      button,
    ),
  );
  control.focus();
}
