// Values as text, and the search in them. A value is a string, a list, `{fields}` or `{json}`.

const FIRST_PART = 20_000; // characters

/** The value's text, with `between` between its fields or items. */
function plain(value, between) {
  if (typeof value === "string") return value;
  if (Array.isArray(value)) return value.map((item) => plain(item, between)).join(between);
  const field = ([name, part]) => `${name}: ${plain(part, between)}`;
  return value.json ?? value.fields.map(field).join(between);
}

const squeezed = (text) => text.normalize().replace(/\s+/g, " ");
const oneLine = (value) => squeezed(plain(value, " · "));

function tree(value) {
  if (typeof value === "string") return element("div", "prose", value);
  if (value.json) return element("code", "", value.json);
  if (!value.fields) return element("ul", "", ...value.map((item) => element("li", "", tree(item))));
  const field = ([name, part]) => element("div", "field", element("b", "", `${name}: `), tree(part));
  return element("div", "", ...value.fields.map(field));
}

/** A browser takes seconds to lay out megabytes, so the rest of a long text waits to be asked for. */
function passage(value) {
  const text = plain(value, "\n");
  if (text.length <= FIRST_PART) return [element("div", "value", tree(value))];
  const block = element("div", "value prose", text.slice(0, FIRST_PART));
  const more = element("button", "more", `Show all ${figure(text.length)} characters`);
  more.onclick = () => {
    block.textContent = text;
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
    this.#pattern = new RegExp(wanted.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "iu");
  }

  finds(step) {
    if (this.isEmpty) return true;
    step.lines ??= [step.path, step.status ?? "", ...Object.values(step.text).map(oneLine)];
    return step.lines.some((line) => this.#pattern.test(line));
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
