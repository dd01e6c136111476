// Values as text, and the search in them. A value is a string, a list, `{fields}`, `{json}`, or
// `{text, holds}` for a string that is JSON text.

const FIRST_PART = 20_000; // characters

/** The value's text, with `between` between its fields or items. */
function plain(value, between) {
  if (typeof value === "string") return value;
  if (value.holds) return plain(value.holds, between);
  if (Array.isArray(value)) return value.map((item) => plain(item, between)).join(between);
  const field = ([name, part]) => `${name}: ${plain(part, between)}`;
  return value.json ?? value.fields.map(field).join(between);
}

const squeezed = (text) => text.normalize().replace(/\s+/g, " ");
const oneLine = (value) => squeezed(plain(value, " · "));

/** The JSON texts in a value, as they were written. */
function jsonTexts(value) {
  if (value.holds) return [value.text];
  return (Array.isArray(value) ? value : (value.fields ?? [])).flatMap(jsonTexts);
}

function tree(value, query) {
  if (typeof value === "string") return element("div", "prose", ...query.marked(value));
  if (value.json) return element("code", "", ...query.marked(value.json));
  if (value.holds) return element("div", "", ...jsonText(value, query));
  const item = (part) => element("li", "", tree(part, query));
  const field = ([name, part]) =>
    element("div", "field", element("b", "", `${name}: `), tree(part, query));
  if (!value.fields) return element("ul", "", ...value.map(item));
  return element("div", "", ...value.fields.map(field));
}

/** What the text holds, and a button for the text itself. */
function jsonText({ text, holds }, query) {
  const button = element("button", "as-written", "JSON text");
  Object.assign(button, { ariaPressed: false, title: "Show it as it was written" });
  button.onclick = () => {
    button.ariaPressed = button.ariaPressed !== "true";
    button.nextSibling.replaceWith(tree(button.ariaPressed === "true" ? text : holds, query));
  };
  return [button, tree(holds, query)];
}

/** A browser takes seconds to lay out megabytes, so the rest of a long text waits to be asked for. */
function passage(value, query) {
  const text = plain(value, "\n");
  if (text.length <= FIRST_PART) return [element("div", "value", tree(value, query))];
  const block = element("div", "value prose", ...query.marked(text.slice(0, FIRST_PART)));
  const more = element("button", "more", `Show all ${figure(text.length)} characters`);
  more.onclick = () => {
    block.replaceChildren(...query.marked(text));
    more.remove();
    byId("detail").focus({ preventScroll: true });
  };
  return [block, more];
}

/** What the search box holds. Case, and the kind and amount of white space, do not count. */
class Query {
  static NONE = new Query("");

  #pattern;

  constructor(text) {
    const wanted = squeezed(text).trim();
    this.isEmpty = !wanted;
    const literal = wanted.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
    this.#pattern = new RegExp(literal.replaceAll(" ", "\\s+"), "iu");
  }

  finds(step) {
    if (this.isEmpty) return true;
    const values = Object.values(step.text);
    const names = [step.path, step.place, step.status].filter(Boolean);
    step.lines ??= [...names, ...values, ...values.flatMap(jsonTexts)].map(oneLine);
    return step.lines.some((line) => this.#pattern.test(line));
  }

  /** The text, with its first match marked. */
  marked(text) {
    const match = !this.isEmpty && this.#pattern.exec(text);
    if (!match) return [text];
    const { 0: found, index } = match;
    return [text.slice(0, index), element("mark", "", found), text.slice(index + found.length)];
  }

  /** One line for some values: from just before the first match, or else from the start. */
  gist(values) {
    const lines = values.map(oneLine);
    const match = !this.isEmpty && lines.map((line) => this.#pattern.exec(line)).find(Boolean);
    if (!match) return [lines.join(" | ").slice(0, 400)];
    const { 0: found, index, input: line } = match;
    const start = index > 20 ? index - 12 : 0;
    const before = (start ? "…" : "") + line.slice(start, index).replace(/^[\udc00-\udfff]/, "");
    const end = index + found.length;
    return [before, element("mark", "", found), line.slice(end, end + 400)];
  }
}
