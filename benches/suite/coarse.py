"""What the coarse clock costs, and how true its profile is."""

import collections
import json
import shutil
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


def by_perf(bench: Bench, command: Command) -> "collections.Counter[str]":
    """Each function's own nanoseconds, by its samples, while nothing records it."""
    data, period = bench.logs / "perf.data", 200_000
    run("perf", "record", "--quiet", "--event", "cpu-clock:u", "--count", period, "--output", data, *command)
    samples = collections.Counter(line.split()[1] for line in output("perf", "script", "--input", data, "--fields", "ip,sym").splitlines())
    return collections.Counter({name: count * period for name, count in samples.items()})


def by_fdr(bench: Bench, command: Command, *options: str) -> "collections.Counter[str]":
    """On one core with the supervisor, whose folding then keeps up. Only time on that core counts."""
    run("taskset", "--cpu-list", 0, *bench.record(*options), *command)
    nodes = json.loads(output(bench.fdr, "report", bench.log, "--tree", "--time", "cpu", "--format", "json"))["nodes"]
    times: collections.Counter[str] = collections.Counter()
    for node in nodes:
        times[node["name"]] += node["self_ns"]
    return times


def profiles(bench: Bench, command: Command) -> "dict[str, collections.Counter[str]]":
    return {
        "perf again, which shows the noise": by_perf(bench, command),
        "--clock coarse": by_fdr(bench, command, "--clock", "coarse"),
        "the TSC": by_fdr(bench, command),
    }


def compare(bench: Bench, title: str, command: Command) -> None:
    truth = by_perf(bench, command)
    names = [name for name, _ in truth.most_common(4)]
    rows = [
        (case, *(f"{own[name] / truth[name]:.2f}" for name in names), f"{own.total() / truth.total():.2f}")
        for case, own in profiles(bench, command).items()
    ]
    table(f"Self times of {title}, over perf's", ("", *names, "all"), rows)


def distortion(bench: Bench, sqlite: Path) -> None:
    compare(bench, "a mixture", (bench.build("mixture", "fdr", WORKLOADS / "mixture.c"), 200_000))
    compare(bench, "SQLite", (sqlite, 200_000))


def under_budget(bench: Bench, program: Path) -> None:
    rows = []
    for name, options in (("the TSC", ()), ("--clock coarse", ("--clock", "coarse"))):
        command = (*bench.record("--patch", "--budget", "2%", *options), program, ROWS)
        ratio = bench.duel((program, ROWS), {name: command})[name]
        report = bench.read("report")
        exact = sum(function["exact"] for function in report["functions"])
        rows.append((name, ratio, f"{exact} of {len(report['functions'])}", f"{report['events']:,}"))
    table("SQLite under --budget 2%", ("", "times a plain build", "executed functions that were never off", "events"), rows)
