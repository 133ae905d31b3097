"""What `fdr attach` does to a running program."""

import os
import re
import statistics
import subprocess
import time
from pathlib import Path

from bench import ROOT, WORKLOADS, Bench, run, table


def own_kilobytes(pid: int) -> int:
    """The memory that no other process shares."""
    return sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", Path(f"/proc/{pid}/status").read_text())))


def come_and_go(bench: Bench, pid: int) -> tuple[float, float]:
    """The pause that fdr reports, and the time that it takes beyond --for, in ms."""
    start = time.perf_counter()
    said = run(bench.fdr, "attach", pid, "--for", "100ms", "-o", bench.log).stderr
    return float(re.findall(r"([\d.]+) ms in all", said)[0]), (time.perf_counter() - start) * 1000 - 100


def attach(bench: Bench) -> None:
    threads = bench.build("threads", "plain", "-shared", "-fPIC", WORKLOADS / "threads_beside.c")
    busy = ("git", "-C", str(ROOT), "log", "-p", "-C", "-C", "--all", "--histogram", "--word-diff")
    first, later, added = [], [], []
    for _ in range(4 * bench.rounds):
        environment = os.environ | {"LD_PRELOAD": str(threads)}
        with subprocess.Popen(busy, env=environment, stdout=subprocess.DEVNULL) as git:
            time.sleep(0.1)
            first.append(come_and_go(bench, git.pid))
            later.append(come_and_go(bench, git.pid))
            git.kill()
    with subprocess.Popen(("git", "-C", str(ROOT), "cat-file", "--batch"), stdin=subprocess.PIPE) as git:
        time.sleep(0.1)
        before = own_kilobytes(git.pid)
        for visits in (1, 20):
            for _ in range(visits):
                come_and_go(bench, git.pid)
            added.append(own_kilobytes(git.pid) - before)
    rows = []
    for name, figures, kilobytes in (("the first time", first, added[0]), ("again", later, added[1])):
        pauses, times = zip(*figures, strict=True)
        pause = f"{statistics.median(pauses):.1f} ({max(pauses):.1f})"
        rows.append((name, pause, f"{statistics.median(times):.0f}", f"{kilobytes / 1000:.1f}"))
    table("Attaching to git and leaving", ("", "stopped in all, ms (worst)", "coming and going, ms", "MB that stay"), rows)
