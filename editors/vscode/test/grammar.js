// Runs the grammar in VS Code's own tokenizer. PYTHON names a Python that can import the compiler.
const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const fs = require("node:fs");
const path = require("node:path");
const { test } = require("node:test");
const oniguruma = require("vscode-oniguruma");
const textmate = require("vscode-textmate");

const ROOT = path.join(__dirname, "../../..");
const [contributed] = require("../package.json").contributes.grammars;

const grammar = new textmate.Registry({
  onigLib: oniguruma
    .loadWASM(fs.readFileSync(require.resolve("vscode-oniguruma/release/onig.wasm")))
    .then(() => oniguruma),
  loadGrammar: async () => require(path.join("..", contributed.path)),
}).loadGrammar(contributed.scopeName);

// A function from a line and a column, in code points, to the innermost scope there.
async function highlighted(source) {
  const loaded = await grammar;
  let state = textmate.INITIAL;
  const lines = source.split("\n").map((text) => {
    const { tokens, ruleStack } = loaded.tokenizeLine(text, state);
    state = ruleStack;
    return { text, tokens };
  });
  return (line, column) => {
    const { text, tokens } = lines[line];
    const index = [...text].slice(0, column).join("").length;
    return tokens.findLast((token) => token.startIndex <= index).scopes.at(-1);
  };
}

// In each source, « stands before the character whose scope is given. `source` is no colour.
const CASES = [
  ["a # «let", "comment.line"],
  ["(* a\n«let *) b", "comment.block"],
  ["(* (* *) «b", "source"],
  ["map(«* c *)(.)", "comment.block"],
  ['"a «# b"', "string.quoted.double"],
  ['"a«\\"b"', "constant.character.escape"],
  ['"«\\q"', "invalid.illegal"],
  ['"never closed\n«let a', "storage.type"],
  ['"""a\n«\\q {b}"""', "string.quoted.triple"],
  ['"""say "a"""" «b', "source"],
  ['f"«{{a}}"', "constant.character.escape"],
  ['f"{«id}"', "meta.embedded"],
  ['f"{ {a: "}"}.a «+ 1}"', "keyword.operator"],
  ['f"""{a}\n«b"""', "string.interpolated.triple"],
  ['if"{«a}"', "string.quoted.double"],
  ["1.5e«-3", "constant.numeric"],
  ["a«1", "source"],
  ["let «écrivain : !int", "entity.name.function"],
  ["let a : !«int", "support.type"],
  ["let a : !m.«Row", "entity.name.type"],
  ["a «; b", "keyword.control.flow"],
  ["a@«in", "variable.other.port"],
  ["a ; «id", "keyword.other.stage"],
  ["a ; «idé", "source"],
  ["each(«try(p))", "keyword.other.stage"],
  ["each(try(p) ; (id ⊗ «discard))", "keyword.other.stage"],
  ["with(n: map(«id))", "source"],
  ["with(«id: p)", "variable.other.property"],
  ["tool { process: a ; «map(.) }", "keyword.other.stage"],
  ["a.«id", "variable.other.property"],
  ["type A = { «type?: int }", "variable.other.property"],
  ["map({ a: (1), «id })", "source"],
  ["map(«file)", "source"],
  ['filter(«type = "a")', "source"],
  ['filter(«where = "a")', "source"],
  ["filter(. is int | «string)", "support.type"],
  ["filter(a is int || «number > 1)", "source"],
  ["map(«round(.))", "support.function"],
  ["map(«round + 1)", "source"],
  ["a ; «agent ; b", "source"],
  ["map({ a: [1\n«let b : !int", "storage.type"],
  ["protocol P = send A.«recv B.loop", "keyword.control"],
  ["protocol P = send A as «end . loop", "variable.other.port"],
  ["protocol P = {\n  «end: end\n}", "variable.other.property"],
  ["protocol P = {\n  stop: «end\n}", "keyword.control"],
  ["protocol P = send A . end\nlet a : !A -> !A = plumb(i, «end)", "source"],
];

for (const [marked, scope] of CASES) {
  test(`${JSON.stringify(marked)} is ${scope}`, async () => {
    const before = marked.split("«")[0].split("\n");
    const scopeAt = await highlighted(marked.replace("«", ""));
    assert.equal(scopeAt(before.length - 1, before.at(-1).length).slice(0, scope.length), scope);
  });
}

function kindOf(scope) {
  if (/^(keyword|storage|constant\.language)\./.test(scope)) return "keyword";
  if (/^(string|constant\.character)\./.test(scope)) return "string";
  if (/^comment\./.test(scope)) return "comment";
  return /^constant\.numeric\./.test(scope) ? "number" : "name";
}

const examples = fs
  .readdirSync(path.join(ROOT, "examples"), { recursive: true })
  .filter((name) => name.endsWith(".plumb"))
  .map((name) => path.join("examples", name));
const script = [path.join(__dirname, "words.py"), "tests/frontend/tools/format/styled.plumb", ...examples];
const compiled = JSON.parse(execFileSync(process.env.PYTHON ?? "python3", script, { cwd: ROOT }));

for (const [file, words] of Object.entries(compiled)) {
  test(`the words of ${file} are what the compiler takes them for`, async () => {
    const scopeAt = await highlighted(fs.readFileSync(path.join(ROOT, file), "utf-8"));
    const wrong = words.filter(([line, column, , kind]) => kindOf(scopeAt(line, column)) !== kind);
    assert.notEqual(words.length, 0);
    assert.deepEqual(wrong, []);
  });
}
