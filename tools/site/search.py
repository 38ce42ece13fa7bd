"""Rewrite a site's search index: an entry for each definition, and no answer to an exercise.

Quarto's own has an entry for each section, so a term is lost among its neighbours.
"""

import json
from collections.abc import Iterator
from pathlib import Path

from bs4 import BeautifulSoup, Tag

from relmkit.files import atomic

LEFT_OUT = ".fold-hint, .fold-solution, .fold-instructor, .api-contents, header, script, style"


def take(element: Tag) -> str:
    """Remove an element from its page, so that no later entry repeats it, and give its text."""
    return " ".join(element.extract().get_text().split())


def definitions(main: Tag) -> Iterator[tuple[str, str, str]]:
    """The anchor, name and text of each API entry and glossary term."""
    for section in main.select("section.api"):
        yield str(section["id"]), take(section.select("h3")[0]), take(section)
    for term in main.select("dt:has(> span[id])"):
        meaning = term.find_next_siblings("dd", limit=1)[0]
        yield str(term.select("span[id]")[0]["id"]), take(term), take(meaning)


def entries(site: Path, page: str, title: str) -> Iterator[dict[str, str]]:
    def entry(anchor: str, title: str, section: str, text: str) -> dict[str, str]:
        href = f"{page}#{anchor}"
        return {"objectID": href, "href": href, "title": title, "section": section, "text": text}

    (main,) = BeautifulSoup((site / page).read_text("utf-8"), "html.parser").select("main")
    for element in main.select(LEFT_OUT):
        element.extract()
    # The search weighs titles and sections most, so a name in both outranks any mention of it.
    # It ignores case and breaks ties by order, so `rk.probe` is put before `rk.Probe`.
    for anchor, name, text in sorted(definitions(main), key=lambda each: not each[1].islower()):
        yield entry(anchor, name, name, text)
    for section in main.select("section.level2"):
        yield entry(str(section["id"]), title, take(section.select("h2")[0]), take(section))
    # Without an anchor, a page's opening would be shown above its better matches.
    yield entry(str(main["id"]), title, "", take(main))


def rewrite(site: Path) -> None:
    path = site / "search.json"
    # A page's last entry has the page's own title, in Quarto's index as in ours.
    titles = {e["href"].partition("#")[0]: e["title"] for e in json.loads(path.read_bytes())}
    index = [entry for page, title in titles.items() for entry in entries(site, page, title)]
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(index), "utf-8")
