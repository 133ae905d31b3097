"""What the watcher costs, and how true its sums are."""

from bench import WORKLOADS, Bench, printed, run, table
from patching import SQLITE_ROWS, sqlite

SWITCHES_A_SECOND = 100_000
TURNS = 75_000


def switches(bench: Bench) -> None:
    program = bench.build("ping-pong", "plain", WORKLOADS / "ping_pong.c")

    def seconds_a_switch(steps: int) -> float:
        return 1 / printed(("taskset", "-c", "0", program, TURNS, steps))

    bare, step = seconds_a_switch(0), (seconds_a_switch(10_000) - seconds_a_switch(0)) / 10_000
    command = (program, TURNS, int((1 / SWITCHES_A_SECOND - bare) / step))
    cases = {
        name: (*bench.record("--patch", *flags, log=bench.logs / f"{index}.fdr"), *command)
        for index, (name, flags) in enumerate((("--no-waits", ("--no-waits",)), ("with waits", ()), ("--libc too", ("--libc",))))
    }
    title = f"{1 / seconds_a_switch(command[2]):,.0f} switches a second, CPU time side by side"
    table(title, ("", "times a plain run (quartiles)"), bench.duel(command, cases).items())


def folding(bench: Bench) -> None:
    program = (sqlite(bench, "fdr"), SQLITE_ROWS // 3)
    folded = {"folded": (*bench.record(log=bench.logs / "folded.fdr"), *program)}
    figures = bench.duel((*bench.record("--no-fold"), *program), folded)
    table("SQLite with every call, CPU time side by side", ("", "times --no-fold (quartiles)"), figures.items())


def agreement(bench: Bench) -> None:
    """Periodic dumps keep every record of a run whose ring wraps."""
    dumps = bench.logs / "dumps"
    flags = ("--patch", "--budget", "2%", "--size", "4M", "--every", "100ms", "--max-dumps", 1000, "--snapshots", dumps)
    run(*bench.record(*flags), sqlite(bench, "plain"), 2 * SQLITE_ROWS)
    run(bench.fdr, "merge", dumps, bench.log, "-o", bench.logs / "all.fdr")
    ring, whole = bench.read("report"), bench.read("report", bench.logs / "all.fdr")
    recorded = {function["label"]: function for function in whole["functions"]}
    rows = []
    for field in ("total_ns", "self_ns", "max_ns"):
        pairs = [(one[f"run_{field}"] or 0, recorded[one["label"]][field] or 0) for one in ring["functions"]]
        errors = [abs(folded - true) / true for folded, true in pairs if true > 100_000]
        rows.append((field, str(len(errors)), f"{max(errors):.3%}"))
    title = f"Folded sums against all records, with {ring['overwritten_events']:,} events overwritten"
    table(title, ("", "functions over 0.1 ms", "largest difference"), rows)


def watch(bench: Bench) -> None:
    switches(bench)
    folding(bench)
    agreement(bench)
