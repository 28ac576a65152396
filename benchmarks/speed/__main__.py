"""Time ckptfix beside `cp` and each library's own way. docs/performance.md has the method.

python -m benchmarks.speed --chart docs/performance.svg
python -m benchmarks.speed rename many --scale 0.1
"""

import argparse
import compileall
import os
import sys
import time
from pathlib import Path

from benchmarks.releases import ROOT
from benchmarks.speed import report
from benchmarks.speed.parts import BARE, PARTS
from benchmarks.speed.timing import Failed, Race


def arguments():
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="parts:\n" + "\n".join(f"  {k:11}{v.__doc__}" for k, v in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help="all of them, if none is named")
    add("--runs", type=int, default=7, help="of each way")
    add("--scale", type=float, default=1, help="a factor for every size; the targets are for 1")
    add("--folder", help="where the files are made; they take up to 21 GiB")
    add("--xfs", metavar="FOLDER", help="a folder on XFS or Btrfs, with 5 GiB free")
    add("--chart", metavar="SVG", type=Path, default=ROOT / "build/speed.svg")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part named {min(unknown)}")
    return options


def main():
    options = arguments()
    # An installed package has its bytecode, and so must everything that is timed here.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    compileall.compile_dir(ROOT / "ckptfix", quiet=1)
    race, charted, failed = Race(options.runs), [], False
    print(report.HEADING, flush=True)
    for name in options.parts or PARTS:
        start = time.perf_counter()
        try:
            for row in PARTS[name](race, options):
                print(report.line(row), flush=True)
                if row.other and row.other.name != BARE and name != "many":
                    charted.append(row)
        except Failed as error:
            failed = True
            print(f"FAILED: {error}", file=sys.stderr)
        print(f"({name} took {time.perf_counter() - start:.0f} s)", file=sys.stderr)
    if charted:
        options.chart.parent.mkdir(parents=True, exist_ok=True)
        options.chart.write_text(report.chart(charted))
    return failed


if __name__ == "__main__":
    sys.exit(main())
