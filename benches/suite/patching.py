"""Programs that were not rebuilt, and budgets by CPU time side by side."""

import collections
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from bench import WORKLOADS, Bench, Command, output, printed, run, table, wall_ms
from overhead import ratios

LIBRARIES = Path("/usr/lib/x86_64-linux-gnu")
GIT = Path("/usr/bin/git")
SQLITE_ROWS = 600_000
"""Enough for a second or more, as a duel needs."""


def sqlite(bench: Bench, kind: str) -> Path:
    source = bench.sqlite()
    return bench.build("sqlite", kind, f"-I{source}", source / "sqlite3.c", WORKLOADS / "sqlite_load.c")


def budget(bench: Bench) -> None:
    plain, sleds = ((sqlite(bench, kind), SQLITE_ROWS) for kind in ("plain", "fdr"))
    options: Mapping[str, tuple[Command, Command]] = {
        "--patch --skip '*'": (("--patch", "--skip", "*"), plain),
        "--patch --budget 2%": (("--patch", "--budget", "2%"), plain),
        "sleds, --skip '*'": (("--skip", "*"), sleds),
        "sleds, --budget 2%": (("--budget", "2%"), sleds),
    }
    logs = {name: bench.logs / f"{index}.fdr" for index, name in enumerate(options)}
    cases: dict[str, Command] = {"plain, again": plain, "sleds, without libfdr": sleds}
    for name, (flags, program) in options.items():
        cases[name] = (*bench.record(*flags, log=logs[name]), *program)
    rows = []
    for name, command in cases.items():
        # Each case that ran beside it would lengthen the time for which the supervisor idles.
        figure = bench.duel(plain, {name: command})[name]
        still_on = ""
        if "budget" in name:
            executed = [function for function in bench.read("report", logs[name])["functions"] if function["calls"]]
            exact = sum(function["exact"] for function in executed)
            still_on = f"{exact} of {len(executed)} ({exact / len(executed):.0%})"
        rows.append((name, figure, still_on))
    table("SQLite, CPU time side by side", ("", "times a plain build (quartiles)", "executed functions still on"), rows)


def counts(bench: Bench, command: Command) -> "collections.Counter[str]":
    run(*command)
    calls: collections.Counter[str] = collections.Counter()
    for function in bench.read("report")["functions"]:
        calls[function["name"]] += function["calls"]
    return calls


def check_counts(bench: Bench) -> None:
    """The two builds may differ in which calls are jumps, but not in which are made."""
    by_sleds = counts(bench, (*bench.record(), sqlite(bench, "fdr")))
    by_detours = counts(bench, (*bench.record("--patch"), sqlite(bench, "plain")))
    left_alone = {function["name"] for function in bench.read("report")["unpatched"]}
    different = {name for name in by_sleds | by_detours if by_sleds[name] != by_detours[name]} - left_alone
    if different:
        raise SystemExit(f"the counts differ: {[(name, by_sleds[name], by_detours[name]) for name in different]}")
    print(f"\nThe counts of all {by_detours.total():,} calls equal those of the build with sleds.")


def call(bench: Bench) -> None:
    def built(kind: str) -> Command:
        return (bench.build("call", kind, WORKLOADS / "call_cost.c"), 20_000, 500)

    cases = {
        "floor": built("floor"),
        "fdr, sleds": (*bench.record(), *built("fdr")),
        "fdr --patch": (*bench.record("--patch"), *built("plain")),
        "fdr --patch --mode count": (*bench.record("--patch", "--mode", "count"), *built("plain")),
    }
    ratios("One tiny C call, not rebuilt", "ns", bench.best(cases, printed), "floor")
    # uftrace does not patch that function.
    plain = sqlite(bench, "plain")
    whole: dict[str, Command] = {
        "plain": (plain,),
        "fdr --patch": (*bench.record("--patch"), plain),
        "uftrace -P .": (*bench.uftrace(), "-P", ".", plain),
    }
    ratios("SQLite, every call, whole process", "ms", bench.best(whole, wall_ms, 3), "plain")


def reach(bench: Bench) -> None:
    rows = []
    plain = sqlite(bench, "plain")
    files = (GIT, LIBRARIES / "libsqlite3.so.0", Path("/usr/bin/python3.11"), LIBRARIES / "libLLVM-14.so.1", plain)
    for file in files:
        measured = run("/usr/bin/time", "-f", "%e %M", bench.fdr, "info", file)
        seconds, kilobytes = measured.stderr.split()
        share = re.findall(r"records (.*?) functions (\(.*?\))", measured.stdout)[0]
        text = int(re.findall(r"^\.text +(\d+)", output("size", "-A", file), re.MULTILINE)[0])
        rows.append((file.name, f"{text / 1e6:.1f}", " ".join(share), seconds, f"{int(kilobytes) / 1000:.0f}"))
    table("What --patch reaches", ("", "MB of code", "functions", "analysis, s", "peak MB"), rows)
    patched = run(*bench.uftrace(), "-P", ".", "--debug-domain", "dynamic:1", plain, 10)
    print("\nuftrace -P . on the last:", " ".join(re.findall(r"(?:total|patched): +\d+", patched.stdout + patched.stderr)))


def start(bench: Bench) -> None:
    cache = Path(output(bench.fdr, "libs", "--shared").strip()).with_name("detours")

    def uncached_ms(command: Command) -> float:
        shutil.rmtree(cache)
        return wall_ms(command)

    rows = []
    for name, flag, program in (("git", "--patch", GIT), ("libLLVM", "--patch=libLLVM*", "llvm-ar-14")):
        patched = (*bench.record(flag), program, "--version")
        first = bench.best({"first": patched}, uncached_ms)["first"]
        best = bench.best({"alone": (program, "--version"), "fdr": (*bench.record(), program, "--version"), "later": patched}, wall_ms)
        rows.append((name, *(f"{figure - best['alone']:.0f}" for figure in (best["fdr"], first, best["later"]))))
    table("Added to a start and an end, ms", ("", "fdr record alone", "--patch, the first time", "later"), rows)


def patch(bench: Bench) -> None:
    call(bench)
    reach(bench)
    start(bench)
    check_counts(bench)
