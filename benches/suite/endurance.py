"""The worst that a recorded thread sees, and whether anything grows over time."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

from bench import WORKLOADS, Bench, Command, output, run, table


def tail(bench: Bench) -> None:
    seconds = bench.seconds or 60
    floor, traced = (bench.build("stalls", kind, WORKLOADS / "stalls.c") for kind in ("plain", "fdr"))

    def measure(name: str, command: Command, snapshots_of: Path | None = None) -> tuple[str, ...]:
        os.sync()
        with subprocess.Popen([str(word) for word in (*command, seconds)], stdout=subprocess.PIPE, text=True) as program:
            for _ in range(4 * (seconds - 1) if snapshots_of else 0):
                time.sleep(0.2)
                if program.poll() is None:
                    run(bench.fdr, "snapshot", snapshots_of, "--last", "20ms", "-o", f"{snapshots_of}.snapshot")
            mean, percentile, longest, stalls = program.communicate()[0].split()
        return (name, mean, percentile, f"{float(longest) / 1e6:.2f}", stalls)

    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory:
        on_tmpfs = (*bench.record(log=Path(memory, "run.fdr")), traced)
        cases = (
            ("untraced", (floor,), None),
            ("ring on disk", (*bench.record(), traced), None),
            ("ring on tmpfs", on_tmpfs, None),
            ("ring on tmpfs, 4 snapshots a second", on_tmpfs, Path(memory, "run.fdr")),
        )
        columns = ("", "mean, ns", "99.99%, ns", "longest, ms", "calls over 0.1 ms")
        table(f"Every call timed, for {seconds} s", columns, (measure(*case) for case in cases))


def footprint(pid: int) -> tuple[str, str]:
    """A process's private memory in KiB, and its open descriptors."""
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return status["RssAnon"].split()[0], str(len(os.listdir(f"/proc/{pid}/fd")))


def soak(bench: Bench) -> None:
    seconds = bench.seconds or 600
    program = bench.build("churn", "fdr", WORKLOADS / "churn.c")
    record = bench.record("--every", "5s", "--max-dumps", "2", "--snapshots", bench.logs / "dumps")
    rows = []
    with subprocess.Popen([str(word) for word in (*record, program, seconds + 5)], stdout=subprocess.PIPE, text=True) as fdr:
        start = time.monotonic()
        for fifth in range(1, 6):
            while time.monotonic() - start < seconds * fifth / 5:
                time.sleep(1)
                run(bench.fdr, "snapshot", bench.log, "--last", "100ms", "-o", bench.logs / "snapshot.fdr")
            child = int(output("pgrep", "-P", fdr.pid).split()[0])
            on_disk = bench.log.stat().st_blocks // 2
            rows.append((f"{time.monotonic() - start:.0f}", *footprint(child), *footprint(fdr.pid), str(on_disk), str(len(list(bench.logs.glob("dumps/*.fdr"))))))
        threads = int(fdr.communicate()[0])
    columns = ("s", "program, KiB", "its descriptors", "fdr record, KiB", "its descriptors", "log, KiB", "dumps")
    table(f"Soak: {threads:,} threads, a snapshot each second and a dump each five", columns, rows)
    print(f"\nLost events: {bench.read('report')['lost_events']}.")
