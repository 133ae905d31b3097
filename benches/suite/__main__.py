"""Measures fdr beside a plain build, the clock's floor, and its peers."""

import argparse
import tempfile
from pathlib import Path

import attaching
import coarse
import endurance
import lines
import overhead
import patching
import watching
from bench import ROOT, Bench, output

PARTS = {
    "call": overhead.call,
    "threads": overhead.threads,
    "sqlite": overhead.sqlite,
    "coarse": coarse.coarse,
    "budget": patching.budget,
    "patch": patching.patch,
    "attach": attaching.attach,
    "watch": watching.watch,
    "lines": lines.lines,
    "rust": overhead.rust,
    "start": overhead.start,
    "reader": overhead.reader,
    "tail": endurance.tail,
    "soak": endurance.soak,
}
LONG = ("tail", "soak")


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)} (default: all but {' and '.join(LONG)})")
    parser.add_argument("--rounds", type=int, default=5, help="how often each case runs (default: 5)")
    parser.add_argument("--seconds", type=int, help="the length of a tail case (60) or of the soak (600)")
    parser.add_argument("--fdr", type=Path, default=ROOT / "target/release/fdr", help="the command to measure")
    arguments = parser.parse_args()
    for unknown in set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {unknown!r}")

    print(output("sh", "-c", "grep -m1 'model name' /proc/cpuinfo | cut -d: -f2; nproc; uname -r").strip().replace("\n", "; "))
    builds = ROOT / "target/bench"
    builds.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=builds) as logs:
        bench = Bench(arguments.fdr.resolve(), builds, Path(logs), arguments.rounds, arguments.seconds)
        for part in arguments.parts or [part for part in PARTS if part not in LONG]:
            PARTS[part](bench)


main()
