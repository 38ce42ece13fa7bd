"""Race relmkit against its peers, and print a Markdown table as the results come.

    python -m benchmarks.run --peers PYTHON [--only ROW ...] [--models NAME ...] [--quick]

PYTHON has benchmarks/requirements.txt installed. The exit status is 1 if a side fails or an
answer disagrees. A missed target is only reported.
"""

import argparse
import os
import platform
import re
import subprocess
import sys
from pathlib import Path
from statistics import median
from time import perf_counter

import psutil
from huggingface_hub import snapshot_download

import relmkit as rk
from benchmarks.race import ENOUGH, LIMITS, OURS, Case, Peer, Result, Track
from benchmarks.rows import BF16, LABS, Rows
from benchmarks.sides import Source
from relmkit import hub
from relmkit.engine.native import system_info
from relmkit.hub.catalogue import JSON_FILES
from relmkit.resources import default_threads

MODELS = [name for name, model in hub.MODELS.items() if model.converted]
COLUMNS = ["Work", "Peer", "relmkit", "Peer's", "Ratio", "Target", "Met", "Error", "Peer's error"]
AVX2 = {  # what holds PyTorch, its two libraries of kernels, OpenBLAS and NumPy to it
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}
LEGEND = f"""
Times are medians. A ratio is the peer's time over relmkit's: the median over alternating rounds.
Generation's ratio is per token made.

Error is measured against transformers in float32, and answers agree up to the limit given.
Transformers in bf16 is timed even where it is past the limit.

- Trace: the largest relative error of a residual ({LIMITS["trace"]}).
- Edits: the relative error of all KLs, or of all log-odds if that is larger ({LIMITS["compare"]}).
- Scoring and heads: the largest error of a log-probability, or of a share recovered.
- Generation: the share of texts that differ within 16 characters ({LIMITS["generate"]}).
- Probe: the largest error of a test probability against a fit to 1e-11 ({LIMITS["probe"]}), with
  penalties at most one step from relmkit's. scikit-learn's tolerance is the loosest that
  reaches relmkit's error, or {ENOUGH:g} if that is larger, on a sample of layers.
"""


def line(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def verdict(ratio: float, target: float | None, agrees: bool) -> tuple[str, str, str]:
    met = "" if target is None else "yes" if ratio >= target else "**no**"
    return f"{ratio:.2f}×", f"{target}×" if target else "", met if agrees else "**disagrees**"


def report(case: Case, results: dict[Peer, Result], model: "rk.Model") -> None:
    def count(texts: list[str]) -> int:
        return len(model.tokens([text for text in texts if text]))

    ours = results[OURS]
    for peer, target in case.targets.items():
        theirs = results[peer]
        notes = [f"{name}={value}" for name, value in theirs.settings.items()]
        ratio = median(a / b for a, b in zip(theirs.seconds, ours.seconds, strict=True))
        if case.job == "generate":
            ratio *= count(ours.answer) / count(theirs.answer)
            notes.append(f"{count(theirs.answer)} tokens to relmkit's {count(ours.answer)}")
        if theirs.error > LIMITS[case.job]:
            notes.append("the peer's error is past the limit")
        agrees = ours.agrees and theirs.agrees
        times = (f"{median(side.seconds):.2f} s" for side in (ours, theirs))
        errors = (f"{side.error:.1e}" for side in (ours, theirs))
        outcome = verdict(ratio, target, agrees)
        line(case.title, peer.name, *times, *outcome, *errors, ", ".join(notes))
        if case.fresh:
            sizes = (f"{side.megabytes:,.0f} MB" for side in (ours, theirs))
            outcome = verdict(theirs.megabytes / ours.megabytes, None, agrees)
            line("Its peak memory", peer.name, *sizes, *outcome, "", "", "")


def report_lab(stages: list[dict[Peer, Result]]) -> None:
    for peers, target in LABS.items():
        theirs = [stage[peer] for stage in stages for peer in peers if peer in stage]
        if len(theirs) == len(stages):
            ours = [stage[OURS] for stage in stages]
            a, b = (sum(median(result.seconds) for result in side) for side in (ours, theirs))
            outcome = verdict(b / a, target, all(result.agrees for result in ours + theirs))
            names, note = " + ".join(peer.name for peer in peers), "the sum of the stages above"
            line("**Whole lab**", names, f"{a:.2f} s", f"{b:.2f} s", *outcome, "", "", note)


def describe(peers: str) -> None:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    print(
        f"{named[1] if named else platform.processor()}, {default_threads()} thread(s) a side, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()} "
        f"{platform.machine()}, load {psutil.getloadavg()[0]:.1f} at the start.\n",
        flush=True,
    )
    listed = Path(__file__).with_name("requirements.txt").read_text()
    script = (
        "import platform, sys; from importlib.metadata import version;"
        "print(*(f'{n} {version(n)},' for n in sys.argv[2:]), 'Python', platform.python_version())"
    )
    for title, python, names in [
        (f"relmkit {rk.__version__}", sys.executable, ["llama-cpp-python"]),
        ("Peers", peers, re.findall(r"^[\w-]+", listed, re.MULTILINE)),
    ]:
        command = [python, "-c", script, title, *names, "numpy"]
        print(f"- {title}: {subprocess.check_output(command, text=True).strip()}")


def race_model(name: str, sets: dict, options: argparse.Namespace) -> bool:
    """Print one model's table, and say whether every side ran and agreed."""
    known, gguf = hub.MODELS[name], rk.download(name)
    files = [*JSON_FILES, known.file]
    folder = snapshot_download(known.repo, revision=known.revision, allow_patterns=files)
    source = Source(name, str(gguf), folder, default_threads())
    rows = Rows(name, sets, options.all or name == hub.DEFAULT, options.quick)
    track, sound = Track(source, options.peers, options.rounds), True
    print(f"\n### {name} ({gguf.name})\n")
    line(*COLUMNS, "Notes")
    line(*["---"] * (len(COLUMNS) + 1))
    try:
        for row in options.only:
            stages = []
            try:
                for case in getattr(rows, row)():
                    if options.avx2 and row == "lab":  # Without its instructions, bf16 is no rival.
                        case.targets = {p: t for p, t in case.targets.items() if p != BF16}
                    stages.append(track.race(case))
                    report(case, stages[-1], rows.model)
                    sound &= all(result.agrees for result in stages[-1].values())
            except ChildProcessError as error:
                line(row, f"**{error}**", *[""] * (len(COLUMNS) - 1))
                sound, stages = False, []
            if row == "lab" and stages:
                report_lab(stages)
    finally:
        track.close()
    return sound


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--peers", required=True, type=os.path.abspath, help="the peers' Python")
    add("--only", nargs="+", choices=Rows.NAMES, default=Rows.NAMES, help="rows to run")
    add("--models", nargs="+", choices=MODELS, default=MODELS)
    add("--rounds", type=int, help="timed runs of each side (default 3)")
    add("--avx2", action="store_true", help="as on most laptops; needs a portable engine")
    add("--threads", type=int, help="for each side (default: the physical cores)")
    add("--all", action="store_true", help=f"every case on every model, not only on {hub.DEFAULT}")
    add("--quick", action="store_true", help="tiny inputs that only check the script")
    options = parser.parse_args()
    if options.rounds is None:
        options.rounds = 1 if options.quick else 3
    if options.rounds < 1 or (options.threads is not None and options.threads < 1):
        parser.error("--rounds and --threads must be at least 1")
    if not os.path.isfile(options.peers):
        parser.error(f"there is no Python at {options.peers}; `python tasks.py bench` makes one")
    for library in ("OMP", "OPENBLAS", "MKL"):  # a limit left in the shell would hobble some sides
        os.environ.pop(f"{library}_NUM_THREADS", None)
        if options.threads:
            os.environ[f"{library}_NUM_THREADS"] = str(options.threads)
    if options.avx2:
        if "AVX512" in system_info():
            parser.error("--avx2 needs an engine built with GGML_NATIVE=OFF, as its makers' is")
        os.environ.update(AVX2)

    start, sets = perf_counter(), {"sentiment": rk.datasets.sentiment()}
    describe(options.peers)
    try:
        sets["reviews"] = rk.datasets.reviews()
    except rk.RelmError as error:
        print(f"\nCEBaB's cases are skipped, or use the sentiment set where they say so. {error}")
    if options.quick:
        print("\nThis is a quick check: its times and ratios mean nothing.")
    sound = [race_model(name, sets, options) for name in options.models]
    print(f"{LEGEND}\nThe run took {(perf_counter() - start) / 60:.1f} minutes.")
    return 0 if all(sound) else 1


if __name__ == "__main__":
    sys.exit(main())
