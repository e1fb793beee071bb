// Sends the browser to the OpenID Connect issuer, and takes it back from there with a session.
//
// With `?back=`, it ends at that address of the console. Without, it is a window of its own, which
// closes, while the console's tab keeps what was typed.

import { h, show } from "./parts/dom.js";
import { askSignOn, CONSOLE, issued } from "./shell/issued.js";

const FLOW = `jobledger sign-on flow ${CONSOLE}`;
const query = new URLSearchParams(location.search);
const redirect_uri = location.origin + location.pathname;
const isAnswer = query.has("code") || query.has("error");
const flow = isAnswer ? JSON.parse(sessionStorage.getItem(FLOW)) : { back: query.get("back") };
// Without a flow, the visit began in another tab or at the issuer.
const back = flow ? flow.back : "";
const consoleAt = (address) => `${CONSOLE}#${address.replace(/^#/, "")}`;

const say = (title, ...content) =>
  show(
    document.getElementById("page"),
    h("div", { class: "card sign-in" }, h("h1", {}, title), content),
  );

async function start() {
  const { url, state, verifier } = await askSignOn("start", { redirect_uri });
  sessionStorage.setItem(FLOW, JSON.stringify({ state, verifier, back }));
  location.replace(url);
}

async function finish() {
  sessionStorage.removeItem(FLOW);
  history.replaceState(null, "", again());
  if (flow?.state !== query.get("state")) throw new Error("this sign-in did not begin in this tab");
  if (query.has("error")) {
    throw new Error(`the issuer says: ${query.get("error_description") ?? query.get("error")}`);
  }
  const { verifier } = flow;
  issued.set(await askSignOn("finish", { code: query.get("code"), verifier, redirect_uri }));
  if (back !== null) return location.replace(consoleAt(back));
  say("You are signed in", h("p", {}, "Close this window, and go on where you were."));
  close();
}

const again = () => location.pathname + (back === null ? "" : `?${new URLSearchParams({ back })}`);

say("Signing in…");
(isAnswer ? finish() : start()).catch(({ message }) =>
  say(
    "You are not signed in",
    h("p", { role: "alert" }, `${message[0].toUpperCase()}${message.slice(1)}.`),
    h("a", { class: "button primary", href: again() }, "Try again"),
    back !== null && h("a", { class: "button", href: consoleAt(back) }, "Back to the console"),
  ),
);
