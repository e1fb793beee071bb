// Icons on a grid of 16. Each state has a shape, so that colour is never its only sign.

import { svg } from "./dom.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 1 0 0-12.5";
const PATHS = {
  queued: `${RING}M8 4.75V8l2 1.5`,
  running: "M8 1.75A6.25 6.25 0 1 1 1.75 8M8 7a1 1 0 1 0 0 2a1 1 0 1 0 0-2",
  retrying: "M13.9 9.5A6 6 0 1 1 12.8 4.4M13.5 1.5V5H10",
  succeeded: `${RING}M5.3 8.2l1.9 1.9l3.5-3.9`,
  failed: `${RING}M5.9 5.9l4.2 4.2M10.1 5.9l-4.2 4.2`,
  canceled: `${RING}M5.25 8h5.5`,
  system: `${RING}v12.5M8 5h4.5M8 8h6M8 11h4.5`,
  light:
    "M8 5.25a2.75 2.75 0 1 0 0 5.5a2.75 2.75 0 1 0 0-5.5M8 1v1.5M8 13.5V15M1 8h1.5M13.5 8H15" +
    "M3 3l1.1 1.1M11.9 11.9L13 13M3 13l1.1-1.1M11.9 4.1L13 3",
  dark: "M13.75 9.75A6.1 6.1 0 1 1 6.25 2.25a5.6 5.6 0 0 0 7.5 7.5",
  keyboard: "M1.25 3.75h13.5v8.5H1.25zM4 6.5h.1M6.7 6.5h.1M9.3 6.5h.1M12 6.5h.1M5 9.5h6",
  exit: "M6.5 2.5H2.75v11H6.5M6.5 8h7.5M11 5l3 3l-3 3",
};

export const icon = (name) =>
  svg(
    "svg",
    { class: "icon", viewBox: "0 0 16 16", "aria-hidden": "true" },
    svg("path", { d: PATHS[name] ?? RING }),
  );
