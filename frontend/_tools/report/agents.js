// The table of agents. Its calls are those that may be billed, as in `plumb show`.

function showAgents(calls, chooseAgent) {
  const asked = calls.filter((call) => call.model !== undefined);
  const hasHits = asked.some((call) => call.cached);
  const columns = [
    ["Calls", (sum) => figure(sum.calls)],
    ...(hasHits ? [["From the cache", (sum) => figure(sum.cached)]] : []),
    ["Tokens in", (sum) => sum.tokensIn],
    ["Tokens out", (sum) => sum.tokensOut],
    ["Time", (sum) => sum.time],
    ["Cost", (sum) => sum.cost],
  ];
  const heading = (scope, content) => Object.assign(element("th", "", content), { scope });
  const row = (name, own) => {
    const sum = addUp(own);
    const cells = columns.map(([label, read]) => {
      const cell = element("td", "", read(sum));
      cell.dataset.label = label;
      return cell;
    });
    return element("tr", "", heading("row", name), ...cells);
  };
  const rows = [...grouped(asked, (call) => call.name)].map(([name, own]) => {
    const button = element("button", "", name);
    button.onclick = () => chooseAgent(name, own);
    return row(button, own);
  });
  const labels = ["Agent", ...columns.map(([label]) => label)];
  byId("agents").append(
    element("thead", "", element("tr", "", ...labels.map((label) => heading("col", label)))),
    element("tbody", "", ...rows),
    element("tfoot", "", row("Total", asked)),
  );
}
