// The program's picture. Only nodes that call outside are lit or dimmed: others leave no record.

class Graph {
  #box = byId("graph");
  #nodes = new Map();

  constructor(calls, lister) {
    const shapes = this.#box.querySelectorAll(".node.agent, .node.outside");
    const byPath = new Map([...shapes].map((node) => [node.dataset.path, node]));
    // A call to a server's tool has no node of its own, and goes to its agent's.
    const nodeOf = ({ node: path }) => {
      while (path && !byPath.has(path)) path = path.slice(0, Math.max(path.lastIndexOf("/"), 0));
      return byPath.get(path);
    };
    const made = grouped(calls, nodeOf);
    for (const node of shapes) {
      const [own, path] = [made.get(node) ?? [], node.dataset.path];
      const choose = lister(`node ${path}`, `Calls by ${path.split("/").at(-1)}`, own);
      for (const call of own) this.#nodes.set(call, node);
      Object.assign(node, { tabIndex: 0, role: "button", onclick: choose });
      node.onkeydown = (event) => {
        if (event.key !== "Enter" && event.key !== " ") return;
        event.preventDefault();
        choose();
      };
    }
    const views = { "graph-wide": "wide-graph", "graph-fit": "whole-graph" };
    for (const [id, view] of Object.entries(views)) {
      byId(id).onclick = () => {
        byId(id).ariaPressed = document.body.classList.toggle(view);
        this.#reveal();
      };
    }
    this.#reveal();
  }

  light(steps) {
    const lit = new Set(steps?.map((step) => this.#nodes.get(step)));
    for (const node of this.#box.querySelectorAll("[role=button]")) {
      node.classList.toggle("lit", lit.has(node));
      node.classList.toggle("dim", Boolean(steps) && !lit.has(node));
    }
  }

  mark(step) {
    this.#box.querySelector(".chosen")?.classList.remove("chosen");
    this.#nodes.get(step)?.classList.add("chosen");
    if (step) this.#reveal();
  }

  /** Scrolls the pane alone, where `scrollIntoView` would move a narrow page too. */
  #reveal() {
    const found = [".chosen", ".lit", ".port", ".node"].map((kind) => this.#box.querySelector(kind));
    const [node, pane] = [found.find(Boolean), this.#box].map((it) => it.getBoundingClientRect());
    const isInView = node.top >= pane.top && node.bottom <= pane.bottom;
    this.#box.scrollBy(
      node.x + node.width / 2 - (pane.x + pane.width / 2),
      isInView ? 0 : node.y + node.height / 2 - (pane.y + pane.height / 2),
    );
  }
}
