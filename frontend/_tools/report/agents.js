// The table of agents. Its calls are those that may be billed, as in `plumb show`.

/** Each column's label, and its total and text for some calls. */
function agentColumns(asked) {
  const paid = (read, show) => (own) => sumOf(own.filter(isPaid), read, show);
  const tokens = (call) => (call.usage ? tokensIn(call) + tokensOut(call) : null);
  const hits = (own) => sumOf(own, (call) => Number(Boolean(call.cached)), figure);
  // One unit and one number of decimals, so that the column can be read by its digits.
  const digits = paid((call) => call.seconds, String)(asked).total < 60 ? 3 : 1;
  const decimals = { minimumFractionDigits: digits, maximumFractionDigits: digits };
  const seconds = (time) => `${time.toLocaleString("en-US", decimals)} s`;
  return Object.entries({
    Calls: paid(() => 1, figure),
    ...(hits(asked).total ? { "From the cache": hits } : {}),
    "Tokens in": paid(tokensIn, figure),
    "Tokens out": paid(tokensOut, figure),
    "Total tokens": paid(tokens, figure),
    Time: paid((call) => call.seconds, seconds),
    Cost: paid((call) => call.cost, dollars),
  });
}

function showAgents(calls, callsBy) {
  const asked = calls.filter((call) => call.model !== undefined);
  const columns = agentColumns(asked);
  const heading = (scope, content) => Object.assign(element("th", "", content), { scope });
  const row = (name, own) => {
    const sums = columns.map(([, read]) => read(own));
    const cells = sums.map(({ text }) => element("td", "", text));
    cells.forEach((cell, column) => (cell.dataset.label = columns[column][0]));
    const totals = sums.map(({ total }) => total);
    return { totals, cells, line: element("tr", "", heading("row", name), ...cells) };
  };
  const rows = [...grouped(asked, (call) => call.name)].map(([name, own]) => {
    const button = Object.assign(element("button", "", name), { onclick: callsBy(name) });
    return { name, ...row(button, own) };
  });
  columns.forEach((_, column) => {
    const most = Math.max(...rows.map(({ totals }) => totals[column]));
    const largest = rows.filter(({ totals }) => totals[column] === most);
    if (largest.length === rows.length) return;
    const mark = { className: "largest", title: "The largest" };
    for (const { cells } of largest) Object.assign(cells[column], mark);
  });

  const body = element("tbody");
  const labels = ["Agent", ...columns.map(([label]) => label)];
  const headings = labels.map((label, place) => {
    const cell = heading("col", element("button", "", label));
    cell.onclick = () => {
      // Names start from A and figures from the largest. A second click turns the order round.
      const isRising = cell.ariaSort ? cell.ariaSort === "descending" : place === 0;
      const byName = (a, b) => a.name.localeCompare(b.name, "en", { numeric: true });
      const rising = place ? (a, b) => a.totals[place - 1] - b.totals[place - 1] : byName;
      for (const other of headings) other.ariaSort = null;
      cell.ariaSort = isRising ? "ascending" : "descending";
      rows.sort((a, b) => (isRising ? rising(a, b) : rising(b, a)));
      body.replaceChildren(...rows.map(({ line }) => line));
      byId("agents").parentNode.scrollTop = 0;
    };
    return cell;
  });
  byId("agents").append(
    element("thead", "", element("tr", "", ...headings)),
    body,
    element("tfoot", "", row("Total", asked).line),
  );
  headings[labels.indexOf("Total tokens")].onclick();
}
