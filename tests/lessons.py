"""Runs the tutorial and the how-to pages, and compares what they print with what they show.

    python tests/lessons.py           # check them, with whichever hatchgrad is installed
    python tests/lessons.py --plots   # also store their plots in docs/images/

A page's `python` blocks, joined in order, are one script. Its `text` blocks are the output, with
long lines wrapped. This file needs only the standard library, so that it can test a wheel.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
LESSONS = [DOCS / "tutorial.md", *sorted(DOCS.glob("how-to/*.md"))]
DECIMAL = re.compile(r"(-?\d+\.\d+)")
# These make a plot's file small, and the same at each run.
MATPLOTLIBRC = "backend: svg\nsvg.fonttype: none\nsvg.hashsalt: hatchgrad\n"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def run(page, folder):
    """Run the page's script in `folder`, with warnings as errors, and return what it prints."""
    script = folder / f"{page.stem}.py"
    script.write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    (folder / "matplotlibrc").write_text(MATPLOTLIBRC)
    done = subprocess.run(
        [sys.executable, "-W", "error", script.name],
        cwd=folder,
        env={**os.environ, "SOURCE_DATE_EPOCH": "0"},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, f"{page.name} failed:\n{done.stderr}"
    return done.stdout.replace(f"{folder.resolve()}/", "")


def agrees(shown, printed):
    """Whether the blocks `shown` are that output, apart from spacing and a 1 in a last digit."""
    pattern, numbers = "", []
    for block in shown:
        if "time (ms)" in block:
            # A profile's rows are sorted by time, so only look for the name that starts each.
            names = [row.split()[0] for row in block.splitlines() if row not in ("", "...")]
            pattern += "".join(rf"(?=.*^{re.escape(name)} )" for name in names) + ".*?"
            continue
        for part in DECIMAL.split(re.sub(r"\s+", " ", block)):
            if DECIMAL.fullmatch(part):
                pattern += DECIMAL.pattern
                numbers.append(part)
            else:
                pattern += r"\s*".join(map(re.escape, part.split(" ")))
    found = re.fullmatch(pattern, printed, re.DOTALL | re.MULTILINE)
    return bool(found) and all(
        abs(float(ours) - float(theirs)) < 1.5 * 10.0 ** -len(ours.partition(".")[2])
        for ours, theirs in zip(numbers, found.groups())
    )


def check(page, folder):
    """Fail unless the page's script prints its output and draws its plots."""
    shown, printed = blocks(page, "text"), run(page, folder)
    assert agrees(shown, printed), f"{page.name} shows\n{''.join(shown)}\nbut prints\n{printed}"
    linked = set(re.findall(r"images/(\w+\.svg)\)", page.read_text(encoding="utf-8")))
    drawn = {plot.name for plot in folder.glob("*.svg")}
    assert drawn == linked, f"{page.name} shows the plots {linked}, but draws {drawn}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--plots", action="store_true", help="store the plots in docs/images/")
    stores_plots = parser.parse_args().plots
    for page in LESSONS:
        with tempfile.TemporaryDirectory() as folder:
            check(page, Path(folder))
            if stores_plots:
                for plot in Path(folder).glob("*.svg"):
                    shutil.copy(plot, DOCS / "images")
        print(f"{page.relative_to(DOCS)} runs as written")
