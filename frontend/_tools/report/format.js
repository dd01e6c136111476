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

const CACHED = "from the cache";
const isCall = (step) => step.started !== undefined;
const isPaid = (step) => step.cost !== undefined;
const tokensIn = (step) => step.usage?.input_tokens ?? null;
const tokensOut = (step) => step.usage?.output_tokens ?? null;

/** A sum with an unknown part, which `read` gives as null, is a lower bound. */
function sumOf(steps, read, show) {
  const known = steps.map(read).filter((part) => part !== null);
  const total = known.reduce((a, b) => a + b, 0);
  const bound = total && !show(total).startsWith("<") ? `≥ ${show(total)}` : "unknown";
  return { total, text: known.length === steps.length ? show(total) : bound };
}

/** What the paid calls among `steps` add up to. */
function addUp(steps) {
  const paid = steps.filter(isPaid);
  return {
    calls: paid.length,
    cached: steps.filter((step) => step.cached).length,
    unpriced: paid.filter((step) => step.cost === null).length,
    tokensIn: sumOf(paid, tokensIn, figure).text,
    tokensOut: sumOf(paid, tokensOut, figure).text,
    cost: sumOf(paid, (step) => step.cost, dollars).text,
  };
}

const TONES = { done: "done", failed: "failed", cancelled: "cancelled", "no output": "cancelled" };

/** The class, and the colour's variable, for a status. */
const tone = (status) => TONES[status] ?? "open";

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
