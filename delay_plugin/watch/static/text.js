// Numbers and times as text, and text as elements. Strings only ever become text nodes, never markup.

const UNITS = [["d", 86_400_000], ["h", 3_600_000], ["min", 60_000], ["s", 1000]];

export const count = (number) => Math.round(number).toLocaleString("en");
export const short = (number) => number.toLocaleString("en", { notation: "compact" });
export const clock = (ms) => new Date(ms).toLocaleTimeString("en-GB", { hour: "2-digit", minute: "2-digit" });
export const day = (ms) => new Date(ms).toLocaleDateString("en-GB", { day: "numeric", month: "short" });
// Sweden writes dates as ISO 8601 does.
export const instant = (ms) => new Date(ms).toLocaleString("sv-SE");

export function duration(ms) {
  const [unit, size] = UNITS.find(([, size]) => ms >= size) ?? ["ms", 1];
  return `${Number((ms / size).toFixed(ms < 10 * size ? 1 : 0))} ${unit}`;
}

export const relative = (ms, nowMs) => (ms > nowMs ? `in ${duration(ms - nowMs)}` : `${duration(nowMs - ms)} ago`);

export function element(name, className, ...children) {
  const node = Object.assign(document.createElement(name), { className });
  node.append(...children);
  return node;
}

export const tag = (text, tone) => element("span", `tag ${tone}`, text);

// A column is [heading, class, row => text or element].
export function table(columns, rows, ifEmpty) {
  if (!rows.length) return element("p", "quiet", ifEmpty);
  const head = element("tr", "", ...columns.map(([heading, kind]) => element("th", kind, heading)));
  const line = (row) => element("tr", "", ...columns.map(([, kind, cell]) => element("td", kind, cell(row) ?? "")));
  return element("table", "", element("thead", "", head), element("tbody", "", ...rows.map(line)));
}
