// Text with a terminal's escape codes. Basic colours and bold are shown, and other codes dropped.

import { h } from "./dom.js";

// A control sequence, an operating system command such as a link, or a short escape.
const CODE = /(\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[ -/]*[0-~]))/;
const COLOURS = [null, "red", "green", "yellow", "blue", "magenta", "cyan", null];

export const plain = (text) => text.replace(new RegExp(CODE, "g"), "");

export function coloured(text) {
  const style = {};
  return text.split(CODE).map((part, n) => {
    if (n % 2) return void restyle(style, part);
    const kinds = [style.colour, style.bold && "bold"].filter(Boolean);
    return kinds.length && part ? h("span", { class: `ansi ${kinds.join(" ")}` }, part) : part;
  });
}

function restyle(style, code) {
  const numbers = code.match(/^.\[([\d;]*)m$/)?.[1].split(";").map(Number) ?? [];
  while (numbers.length) {
    const number = numbers.shift();
    // A colour from the larger palettes has two or four more numbers.
    if (number === 38 || number === 48) numbers.splice(0, numbers[0] === 5 ? 2 : 4);
    if ([0, 1, 22].includes(number)) style.bold = number === 1;
    if (number === 0 || [3, 9].includes(Math.floor(number / 10))) style.colour = COLOURS[number % 10];
  }
}
