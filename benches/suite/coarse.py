"""What the coarse clock costs, and how true its profile is."""

import collections
import shutil
from collections.abc import Mapping
from pathlib import Path

from bench import WORKLOADS, Bench, Command, output, run, table

ROWS = 600_000


def coarse(bench: Bench) -> None:
    if not shutil.which("perf"):
        raise SystemExit("this part needs perf, which Debian has in linux-perf")
    source = bench.sqlite()
    plain, sleds = (bench.build("sqlite", kind, f"-I{source}", source / "sqlite3.c", WORKLOADS / "sqlite_load.c") for kind in ("plain", "fdr"))
    cost(bench, plain, sleds)
    distortion(bench, sleds)
    under_budget(bench, plain)


def cost(bench: Bench, plain: Path, sleds: Path) -> None:
    cases: dict[str, Command] = {
        "--clock coarse": (*bench.record("--clock", "coarse"), sleds, ROWS),
        "--clock coarse --no-fold": (*bench.record("--clock", "coarse", "--no-fold"), sleds, ROWS),
        "--clock coarse --tick 100us": (*bench.record("--clock", "coarse", "--tick", "100us"), sleds, ROWS),
        "--clock coarse --patch": (*bench.record("--clock", "coarse", "--patch"), plain, ROWS),
        "the TSC": (*bench.record(), sleds, ROWS),
        "the TSC, --no-fold": (*bench.record("--no-fold"), sleds, ROWS),
    }
    rows = [(name, bench.duel((plain, ROWS), {name: command})[name]) for name, command in cases.items()]
    table("SQLite, every call, by CPU time side by side", ("", "times a plain build"), rows)


def by_perf(bench: Bench, program: Path) -> "collections.Counter[str]":
    """The samples in the program's own functions, while nothing records it."""
    data = bench.logs / "perf.data"
    run("perf", "record", "--quiet", "--event", "cpu-clock:u", "--freq", 5000, "--output", data, program, ROWS)
    lines = output("perf", "script", "--input", data, "--fields", "ip,sym", "--dsos", program.name).splitlines()
    return collections.Counter(line.split()[1] for line in lines)


def by_fdr(bench: Bench, program: Path, *options: str) -> "collections.Counter[str]":
    run(*bench.record("--mode", "stream", *options), program, ROWS)
    functions = bench.read("report")["functions"]
    return collections.Counter({function["name"]: function["self_ns"] - (function["blocked_ns"] or 0) for function in functions})


def misplaced(profile: Mapping[str, int], truth: Mapping[str, int]) -> float:
    """The share of the time that would have to go to other functions for the two to agree."""
    own, other = sum(profile.values()), sum(truth.values())
    return sum(abs(profile.get(name, 0) / own - truth.get(name, 0) / other) for name in {*profile, *truth}) / 2


def distortion(bench: Bench, program: Path) -> None:
    truth = by_perf(bench, program)
    profiles = {
        "perf again, which shows the noise": by_perf(bench, program),
        "--clock coarse --tick 200us": by_fdr(bench, program, "--clock", "coarse", "--tick", "200us"),
        "the TSC": by_fdr(bench, program),
    }
    [(hottest, _)] = truth.most_common(1)
    rows = [
        (name, f"{misplaced(profile, truth):.0%}", f"{profile[hottest] / profile.total():.1%}")
        for name, profile in ({"perf": truth} | profiles).items()
    ]
    table("SQLite's self times against perf's", ("", "time in other functions than by perf", f"share of {hottest}"), rows)


def under_budget(bench: Bench, program: Path) -> None:
    rows = []
    for name, options in (("the TSC", ()), ("--clock coarse", ("--clock", "coarse"))):
        command = (*bench.record("--patch", "--budget", "2%", *options), program, ROWS)
        ratio = bench.duel((program, ROWS), {name: command})[name]
        report = bench.read("report")
        exact = sum(function["exact"] for function in report["functions"])
        rows.append((name, ratio, f"{exact} of {len(report['functions'])}", f"{report['events']:,}"))
    table("SQLite under --budget 2%", ("", "times a plain build", "executed functions that were never off", "events"), rows)
