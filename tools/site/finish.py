"""Add to a rendered site what Quarto does not: python -m tools.site.finish SITE."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.chapters.source import chapters
from tools.kit import bundle
from tools.notebooks.links import appendices
from tools.site import search, slides


def main(site: Path) -> None:
    book, address = chapters(), os.environ.get("RELMKIT_SITE_URL", "").strip()
    with ThreadPoolExecutor() as pool:  # They mostly wait for Quarto and pandoc.
        jobs = [
            pool.submit(search.rewrite, site),
            pool.submit(bundle.write, book + appendices(), site, address),
        ]
        # Quarto runs this after every render, but only a whole book has all the figures.
        if os.environ.get("QUARTO_PROJECT_RENDER_ALL") or "QUARTO_PROJECT_DIR" not in os.environ:
            jobs.append(pool.submit(slides.write, book, site))
        for job in jobs:
            job.result()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
