"""Write a site's downloads: the notebooks, relmkit's wheel, and the zip that runs them.

Where `RELMKIT_SITE_URL` gives the site's address, the notebooks also suit a hosted Jupyter.
"""

import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from relmkit.files import atomic
from tools.chapters.source import ROOT, Chapter
from tools.notebooks import folder as notebooks
from tools.notebooks.opening import WHEEL, ZIP

Files = dict[str, Path]  # A path in the zip or the kit, and the file that goes there.


def tree(folder: Path, prefix: str = "") -> Files:
    found = (p for p in folder.rglob("*") if p.is_file() and "__pycache__" not in p.parts)
    return {prefix + path.relative_to(folder).as_posix(): path for path in found}


def build_wheel(folder: Path) -> Path:
    command = [sys.executable, "-m", "hatchling", "build", "--target=wheel", "-d", str(folder)]
    subprocess.run(command, cwd=ROOT, check=True)
    return folder / WHEEL


def launcher_files(scratch: Path) -> Files:
    """What the zip and the kit have in common, but for the notebooks."""
    names = ("start.py", "start.sh", "start.bat", "README.txt")
    files = {name: ROOT / "workshop" / "kit" / name for name in names}
    files |= tree(ROOT / "launcher", "launcher/")
    return files | {f"launcher/{WHEEL}": build_wheel(scratch), "LICENSE.txt": ROOT / "LICENSE"}


def write(book: list[Chapter], site: Path, address: str = "") -> None:
    with tempfile.TemporaryDirectory() as scratch:
        fresh = Path(scratch, "notebooks")
        notebooks.write(book, fresh, address)
        files = launcher_files(Path(scratch)) | tree(fresh, "notebooks/")
        if address:
            notebooks.write(book, fresh := Path(scratch, "alone"), address, alone=True)
        shutil.copytree(fresh, site / "notebooks", dirs_exist_ok=True)
        shutil.copyfile(files[f"launcher/{WHEEL}"], site / WHEEL)
        with (
            atomic(site / ZIP) as target,
            zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive,
        ):
            for name, path in sorted(files.items()):
                archive.write(path, f"{Path(ZIP).stem}/{name}")
