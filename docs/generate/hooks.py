"""MkDocs hooks: the navigation, and the parts of the reference that come from the code.

A page asks for a generated part with a line such as `<!-- keys: sim.settings.SimRoom -->`.
"""

import pkgutil
import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

from docs.generate.commands import command_sections
from docs.generate.keys import key_list
from docs.generate.names import public_names, returned_classes

DOCS = Path(__file__).parents[1]
GENERATED_PART = re.compile(r"^<!-- (keys|commands|public names|returned classes)(?:: (\S+))? -->$", re.MULTILINE)
SOURCE_ONLY = re.compile(r"^> `make docs` fills this page.*\n", re.MULTILINE)


def on_config(config: MkDocsConfig) -> None:
    """Each heading of index.md is a section of the pages linked under it. Pages that it does not link come last."""
    listed = {"index.md"}
    config.nav = [{"Home": "index.md"}]
    for section in (DOCS / "index.md").read_text("utf-8").split("\n## ")[1:]:
        title, _, text = section.partition("\n")
        pages = [page for page in dict.fromkeys(re.findall(r"\]\(([\w/-]+\.md)\)", text)) if page not in listed]
        listed.update(pages)
        config.nav.append({title: pages})
    others = sorted({page.relative_to(DOCS).as_posix() for page in DOCS.rglob("*.md")} - listed)
    if others:
        config.nav.append({"More": others})
    config.nav.append({"Changelog": "CHANGELOG.md"})


def on_files(files: Files, config: MkDocsConfig) -> None:
    changelog = (DOCS.parent / "CHANGELOG.md").read_text("utf-8").replace("](docs/", "](")
    files.append(File.generated(config, "CHANGELOG.md", content=changelog))


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    markdown = GENERATED_PART.sub(_generated_part, SOURCE_ONLY.sub("", markdown))
    return re.sub(r"\[([^][]+)\]\((\.\./[^)]+)\)", lambda link: _link_within_site(link, page), markdown)


def _generated_part(request: re.Match[str]) -> str:
    part, struct_name = request.groups()
    if part == "keys":
        return key_list(pkgutil.resolve_name(struct_name))
    return {"commands": command_sections, "public names": public_names, "returned classes": returned_classes}[part]()


def _link_within_site(link: re.Match[str], page: Page) -> str:
    """Of the files outside docs/, the site holds only the changelog. A link to another becomes its path."""
    text, target = link.groups()
    path = posixpath.normpath(posixpath.join(posixpath.dirname(page.file.src_uri), target))
    if path.startswith("../CHANGELOG.md"):
        return f"[{text}]({target.removeprefix('../')})"
    return f"{text} (`{path.removeprefix('../')}`)" if path.startswith("../") else link[0]
