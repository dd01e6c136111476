// Starts `plumb lsp` when the first program is opened. Highlighting does not depend on it.
const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = async () => {
  const command = workspace.getConfiguration("plumbing").get("command");
  if (!command) return;
  const server = { command, args: ["lsp"] };
  const documentSelector = ["file", "untitled"].map((scheme) => ({ scheme, language: "plumb" }));
  client = new LanguageClient("plumbing", "Plumbing", server, { documentSelector });
  await client.start();
};

exports.deactivate = () => (client?.isRunning() ? client.stop() : undefined);
