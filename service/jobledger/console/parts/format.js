// Numbers and times as text. Times are in the browser's zone.

const pad = (number, width = 2) => String(number).padStart(width, "0");

export const count = (number) => number.toLocaleString("en");

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const words = (name) => name.replaceAll("_", " ");

export function duration(seconds) {
  if (seconds < 0.9995) return `${Math.max(0, Math.round(seconds * 1000))} ms`;
  if (seconds < 9.95) return `${Number(seconds.toFixed(1))} s`;
  const whole = Math.round(seconds);
  const two = (large, unit, small, subunit) =>
    `${count(Math.floor(large))} ${unit}${Math.floor(small) ? ` ${Math.floor(small)} ${subunit}` : ""}`;
  if (whole < 60) return `${whole} s`;
  if (whole < 3600) return two(whole / 60, "min", whole % 60, "s");
  if (whole < 86400) return two(whole / 3600, "h", (whole % 3600) / 60, "min");
  return two(whole / 86400, "d", (whole % 86400) / 3600, "h");
}

export const secondsBetween = (from, to) => (new Date(to ?? Date.now()) - new Date(from)) / 1000;

export function relative(time) {
  const seconds = secondsBetween(time, null);
  if (Math.abs(seconds) < 2) return "just now";
  const span = duration(Math.round(Math.abs(seconds)));
  // People plan by a time to come, so it keeps its smaller unit.
  return seconds > 0 ? `${span.split(" ", 2).join(" ")} ago` : `in ${span}`;
}

export function day(time) {
  const at = new Date(time);
  return `${at.getFullYear()}-${pad(at.getMonth() + 1)}-${pad(at.getDate())}`;
}

export function clock(time) {
  const at = new Date(time);
  return [at.getHours(), at.getMinutes(), at.getSeconds()].map((part) => pad(part)).join(":");
}

export const moment = (time) => `${day(time)} ${clock(time)}`;

export const fineClock = (time) => `${clock(time)}.${pad(new Date(time).getMilliseconds(), 3)}`;

export function bytes(size) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(size, 1)) / 10), units.length - 1);
  return `${Number((size / 1024 ** power).toFixed(1))} ${units[power]}`;
}

export const retention = (days) => {
  if (!days) return "for ever";
  return days < 1 ? duration(days * 86400) : plural(days, "day");
};
