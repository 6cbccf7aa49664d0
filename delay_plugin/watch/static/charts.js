import { short } from "./text.js";

const HEIGHT = 190, LEFT = 42, TOP = 8, BOTTOM = 22;

function shape(name, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.append(...children);
  return node;
}

// A bar is {value, title, label}. A label goes under the bar's left edge, as the bars are intervals.
export function barChart(bars, width, description) {
  const most = Math.max(2, ...bars.map((bar) => bar.value));
  const power = 10 ** Math.floor(Math.log10(most));
  const ceiling = power * [1, 2, 3, 4, 6, 8, 10].find((factor) => factor * power >= most);
  const floor = HEIGHT - BOTTOM, step = (width - LEFT) / bars.length;
  const chart = shape("svg", { viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": description });
  for (const part of [0, 0.5, 1]) {
    const y = floor - part * (floor - TOP);
    chart.append(
      shape("line", { x1: LEFT, x2: width, y1: y, y2: y }),
      shape("text", { x: LEFT - 8, y: y + 4, "text-anchor": "end" }, short(ceiling * part)),
    );
  }
  let labelledX = -Infinity;
  bars.forEach(({ value, title, label }, index) => {
    // A few timers stay visible beside a spike.
    const x = LEFT + index * step, height = value && Math.max(2, (value / ceiling) * (floor - TOP));
    chart.append(shape(
      "g", {},
      shape("title", {}, title),
      shape("rect", { class: "column", x, y: TOP, width: step, height: floor - TOP }),
      shape("rect", { class: "bar", x: x + step * 0.1, y: floor - height, width: step * 0.8, height, rx: 1.5 }),
    ));
    if (label && x > labelledX + 44 && x < width - 18) {
      labelledX = x;
      chart.append(shape("text", { x, y: HEIGHT - 5, "text-anchor": "middle" }, label));
    }
  });
  return chart;
}
