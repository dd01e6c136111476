"""Copies the manual for Zensical, so that one link works both in the repository and in the site.

README.md becomes the home page. A file or folder outside docs/ that a page links to gets a page of
its own under source/. A link to something that git does not list gets none, and so fails the build.
"""

import posixpath
import re
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent
PAGES = ROOT / "build/pages"

# Code is matched too, so that what looks like a link inside it is left alone.
_CODE_OR_LINK = re.compile(r"(`+).*?\1|\]\((?!\w+:)(?P<path>[^)#\s]+)", re.DOTALL)


def main() -> None:
    shutil.rmtree(PAGES, ignore_errors=True)
    shutil.copytree(ROOT / "docs", PAGES, ignore=shutil.ignore_patterns("_build"))
    site = _Site()
    pages = {page.relative_to(PAGES).as_posix() for page in PAGES.rglob("*.md")}
    for uri in pages:
        _write(uri, site.relink((PAGES / uri).read_text("utf-8"), f"docs/{uri}", uri).encode())
    site.include("README.md")
    # Zensical does not check the navigation.
    listed = set(re.findall(r"(?m)[:-] (\S+\.md)$", (ROOT / "mkdocs.yml").read_text("utf-8")))
    if astray := (pages - listed) | {uri for uri in listed if not (PAGES / uri).is_file()}:
        raise SystemExit(f"mkdocs.yml: `nav` and the pages differ in {', '.join(sorted(astray))}")


class _Site:
    """A `path` is relative to the repository's root, and a `uri` to the site's."""

    def __init__(self) -> None:
        self._included: set[str] = set()
        command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        listed = subprocess.check_output(command, cwd=ROOT, encoding="utf-8").split("\0")
        self._paths = sorted(path for path in listed if (ROOT / path).is_file())

    def relink(self, text: str, path: str, uri: str) -> str:
        """Point the links of the page that comes from `path` at their targets in the site."""

        def replace(match: re.Match[str]) -> str:
            if match["path"] is None:
                # On GitHub, a bar in a table is `\|` even inside code. Here it is bare.
                is_in_table = text.startswith("|", text.rfind("\n", 0, match.start()) + 1)
                return match[0].replace("\\|", "|") if is_in_table else match[0]
            target = posixpath.normpath(posixpath.join(posixpath.dirname(path), match["path"]))
            return "](" + posixpath.relpath(self.include(target), posixpath.dirname(uri) or ".")

        return _CODE_OR_LINK.sub(replace, text)

    def include(self, path: str) -> str:
        """Add the page for a file or folder, with all that it links to, and return its `uri`."""
        if path.startswith("docs/"):
            return path.removeprefix("docs/")
        text = _text_of(path) if path in self._paths else None
        uri = f"source/{path}".replace("/.", "/dot-")  # Zensical skips hidden files
        if path in self._paths and text is None:
            _write(uri, (ROOT / path).read_bytes())
            return uri
        uri = "index.md" if path == "README.md" else f"{uri}.md"
        if uri not in self._included:
            self._included.add(uri)  # first, as pages may link to each other
            if page := self._listing(path) if text is None else _page(path, text):
                _write(uri, self.relink(page, path, uri).encode())
        return uri

    def _listing(self, folder: str) -> str:
        inside = [p.removeprefix(f"{folder}/") for p in self._paths if p.startswith(f"{folder}/")]
        names = dict.fromkeys(path.partition("/")[0] for path in inside)
        base = posixpath.basename(folder)
        items = [f"- [`{name}`]({base}/{name})" for name in names]
        return "\n".join([f"# {folder}/", "", *items]) if items else ""


def _write(uri: str, content: bytes) -> None:
    (PAGES / uri).parent.mkdir(parents=True, exist_ok=True)
    (PAGES / uri).write_bytes(content)


def _text_of(path: str) -> str | None:
    """The file's text, or `None` if a browser should be given the file itself."""
    if path.endswith((".pdf", ".svg")):
        return None
    try:
        return (ROOT / path).read_text("utf-8")
    except UnicodeDecodeError:
        return None


def _page(path: str, text: str) -> str:
    if path.endswith(".md"):
        return text
    fence = "```" + max(re.findall("`+", text), key=len, default="")
    return f"# `{path}`\n\n{fence}{Path(path).suffix.lstrip('.')}\n{text.rstrip()}\n{fence}\n"


if __name__ == "__main__":
    main()
