"""Render the workshop's slides into a site, with that site's figures."""

import html
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from matplotlib.image import imread

from relmkit.errors import MissingFileError
from tools.chapters.source import ROOT, Chapter, cell_parts, having

WORKSHOP = ROOT / "workshop"
FIGURE = r"!\[\]\(figures/(fig-[\w-]+)\.png\)"  # how a slide asks for one of the book's figures
# A figure narrower than this for its height needs all of a slide's, so its caption goes beside it.
TALL = 1.4
BESIDE = """::: beside
![](figures/{label}.png){{.nostretch height="630" fig-alt="{alt}"}}

[{caption}]{{.caption}}
:::"""


def render(project: Path, **variables: str) -> None:
    quarto = shutil.which("quarto") or "quarto"
    subprocess.run([quarto, "render"], cwd=project, env=os.environ | variables, check=True)


def slides(site: Path, book: list[Chapter], scratch: Path) -> Path:
    """Render the slides into a single page, with a rendered book's figures and their captions."""
    project = shutil.copytree(WORKSHOP / "slides", scratch / "slides")
    (figures := project / "figures").mkdir()
    cells = (cell_parts(cell)[0] for chapter in book for cell in having("cell", chapter.blocks))
    known = {options["label"]: options for options in cells if "fig-alt" in options}

    def borrow(image: re.Match[str]) -> str:
        label = image[1]
        found = next(site.glob(f"chapters/*_files/figure-html/{label}-output-*.png"), None)
        if found is None or label not in known:
            raise MissingFileError(
                f"The slides show {label}, which is not in both the chapters and {site}. "
                "Render the book again, or correct the label."
            )
        shutil.copyfile(found, figures / f"{label}.png")
        caption, alt = known[label]["fig-cap"], html.escape(known[label]["fig-alt"])
        height, width, *_ = imread(found).shape
        if width < TALL * height:
            return BESIDE.format(label=label, alt=alt, caption=caption)
        return f'![{caption}](figures/{label}.png){{fig-alt="{alt}"}}'

    source = project / "slides.qmd"
    source.write_text(re.sub(FIGURE, borrow, source.read_text("utf-8")), "utf-8")
    render(project)
    return source.with_suffix(".html")


def write(book: list[Chapter], site: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copyfile(slides(site, book, Path(scratch)), site / "slides.html")
