"""What line counters cost, and how long they take to read."""

from collections.abc import Mapping

from bench import Bench, Command, table, wall_ms
from overhead import ratios
from patching import SQLITE_ROWS, sqlite


def lines(bench: Bench) -> None:
    rows = []
    for compiler in ("gcc", "clang"):
        own, lined = ((sqlite(bench, f"{compiler}-{kind}"), SQLITE_ROWS) for kind in ("coverage", "lines"))
        log = bench.builds / f"{compiler}-lines.fdr"
        cases: Mapping[str, Command] = {
            "--mode count": (*bench.record("--mode", "count", log=log), *lined),
            "the same with the sleds on": (*bench.record("--mode", "count", "--only", "*"), *lined),
        }
        rows += [(compiler, name, figure) for name, figure in bench.duel(own, cases).items()]
        if not bench.read("coverage", log)["lines"]["covered"]:
            raise SystemExit(f"{log} has no lines")
    table("SQLite with line counters", ("", "", "times the compiler's own coverage build (quartiles)"), rows)

    readers: Mapping[str, Command] = {
        "lcov --capture": ("lcov", "-q", "--rc", "lcov_branch_coverage=1", "-c", "-d", bench.builds, "-o", "/dev/null"),
        "fdr coverage, gcc": (bench.fdr, "coverage", bench.builds / "gcc-lines.fdr", "--format", "lcov"),
        "fdr coverage, clang": (bench.fdr, "coverage", bench.builds / "clang-lines.fdr", "--format", "lcov"),
    }
    ratios("From SQLite's counters to an lcov file", "ms", bench.best(readers, wall_ms), "lcov --capture")
