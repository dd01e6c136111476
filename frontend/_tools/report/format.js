// Elements, figures and sums. Text reaches the page through `element` or `textContent` alone.

const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

const figure = new Intl.NumberFormat("en-US").format;
const counted = (count, noun) => `${figure(count)} ${noun}${count === 1 ? "" : "s"}`;
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const moment = (time) =>
  new Date(time * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

function duration(seconds) {
  const units = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]];
  const [size, unit] = units.find(([size]) => seconds >= size) ?? [0.001, "ms"];
  return `${Number((seconds / size).toPrecision(3))} ${unit}`;
}

function dollars(cost) {
  if (cost === null) return "unknown";
  return cost > 0 && cost < 0.0001 ? "<$0.0001" : `$${cost.toFixed(cost < 1 ? 4 : 2)}`;
}

/** What the model calls among `steps` add up to. A sum with an unknown part is a lower bound. */
function addUp(steps) {
  const asked = steps.filter((step) => step.model !== undefined);
  const sum = (read, show) => {
    const known = asked.map(read).filter((part) => part !== null);
    const total = known.reduce((a, b) => a + b, 0);
    if (known.length === asked.length) return show(total);
    return total && !show(total).startsWith("<") ? `≥ ${show(total)}` : "unknown";
  };
  return {
    calls: asked.length,
    unpriced: asked.filter((step) => step.cost === null).length,
    tokensIn: sum((step) => step.usage?.input_tokens ?? null, figure),
    tokensOut: sum((step) => step.usage?.output_tokens ?? null, figure),
    cost: sum((step) => step.cost, dollars),
  };
}

/** The class, and the colour's variable, for a status. */
const tone = (status) =>
  ({ done: "done", failed: "failed", cancelled: "cancelled" })[status] ?? "open";

const badge = (status, text = status) => element("span", `badge ${tone(status)}`, text);

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}
