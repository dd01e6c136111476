"""MkDocs hooks that let one relative link work both in the repository and in the built site.

README.md becomes the home page. A file or folder outside docs/ that a page links to gets a page of
its own under source/. A link to something that git does not list gets none, and so fails the build.
"""

import posixpath
import re
import subprocess
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).parent.parent.parent

# Code is matched too, so that what looks like a link inside it is left alone.
_CODE_OR_LINK = re.compile(r"(`+).*?\1|\]\((?!\w+:)(?P<path>[^)#\s]+)", re.DOTALL)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    site = _Site(files, config)
    for page in files.documentation_pages():
        page.content_string = site.relink(page.content_string, f"docs/{page.src_uri}", page.src_uri)
    site.include("README.md")
    return files


def on_page_content(html: str, **_: object) -> str:
    """A table needs `\\|` for a bar. GitHub drops the backslash inside code, so do the same."""
    return re.sub(r"<td.*?</td>", lambda cell: cell[0].replace("\\|", "|"), html)


class _Site:
    """A `path` is relative to the repository's root, and a `uri` to the site's."""

    def __init__(self, files: Files, config: MkDocsConfig) -> None:
        self._files = files
        self._config = config
        self._included: set[str] = set()
        command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        listed = subprocess.check_output(command, cwd=ROOT, encoding="utf-8").split("\0")
        self._paths = sorted(path for path in listed if (ROOT / path).is_file())

    def relink(self, text: str, path: str, uri: str) -> str:
        """Point the links of the page that comes from `path` at their targets in the site."""

        def replace(match: re.Match[str]) -> str:
            if match["path"] is None:
                return match[0]
            target = posixpath.normpath(posixpath.join(posixpath.dirname(path), match["path"]))
            return "](" + posixpath.relpath(self.include(target), posixpath.dirname(uri) or ".")

        return _CODE_OR_LINK.sub(replace, text)

    def include(self, path: str) -> str:
        """Add the page for a file or folder, with all that it links to, and return its `uri`."""
        if path.startswith("docs/"):
            return path.removeprefix("docs/")
        text = _text_of(path) if path in self._paths else None
        if path in self._paths and text is None:
            self._add(uri := f"source/{path}", (ROOT / path).read_bytes())
            return uri
        uri = "index.md" if path == "README.md" else f"source/{path}.md"
        if uri not in self._included:
            self._included.add(uri)  # first, as pages may link to each other
            if page := self._listing(path) if text is None else _page(path, text):
                self._add(uri, self.relink(page, path, uri))
        return uri

    def _listing(self, folder: str) -> str:
        inside = [p.removeprefix(f"{folder}/") for p in self._paths if p.startswith(f"{folder}/")]
        names = dict.fromkeys(path.partition("/")[0] for path in inside)
        base = posixpath.basename(folder)
        items = [f"- [`{name}`]({base}/{name})" for name in names]
        return "\n".join([f"# {folder}/", "", *items]) if items else ""

    def _add(self, uri: str, content: str | bytes) -> None:
        if self._files.get_file_from_path(uri) is None:
            level = InclusionLevel.NOT_IN_NAV
            self._files.append(File.generated(self._config, uri, content=content, inclusion=level))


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
