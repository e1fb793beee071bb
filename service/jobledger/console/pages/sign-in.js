// Asks for a token, or offers to sign in at the OpenID Connect issuer.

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
  visit.load(async () => {
    const { issuer, takes_tokens } = await visit.get("v1/sign-on");
    const atIssuer = issuer && issuerButton(issuer);
    button.classList.toggle("primary", !issuer);
    show(
      visit.root,
      h(
        "form",
        { class: "card sign-in", onsubmit },
        h("h1", {}, "Sign in"),
        session.reason && h("p", { class: "standing", role: "status" }, session.reason),
        atIssuer,
        (takes_tokens || !issuer) && [
          token.node,
          h("label", { class: "check" }, remember, "Stay signed in on this device"),
          outcome,
          button,
        ],
      ),
    );
    (atIssuer ?? control).focus();
  });
}

function issuerButton(issuer) {
  const page = "console/sign-on.html";
  const onclick = () => {
    // A window of its own keeps what was typed in this tab. A browser may refuse to open one.
    if (session.hasPages && open(page, "jobledger sign-on", "popup,width=520,height=680")) return;
    location.assign(`${page}?${new URLSearchParams({ back: location.hash })}`);
  };
  const label = `Sign in with ${new URL(issuer).hostname}`;
  return h("button", { type: "button", class: "primary", onclick }, label);
}
