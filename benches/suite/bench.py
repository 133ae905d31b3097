"""Builds workloads, runs cases in turns, and prints tables."""

import json
import os
import shlex
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
WORKLOADS = ROOT / "benches/workloads"
CLANG = "clang-19"
XRAY = ("-fxray-instrument", "-fxray-instruction-threshold=1")

Command = Sequence[object]
Measure = Callable[[Command], float]


def run(*command: object) -> "subprocess.CompletedProcess[str]":
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{' '.join(words)} failed with {done.returncode}:\n{done.stderr}")
    return done


def output(*command: object) -> str:
    return run(*command).stdout


def printed(command: Command) -> float:
    """The number that a workload prints."""
    return float(output(*command))


def wall_ms(command: Command) -> float:
    start = time.perf_counter()
    run(*command)
    return (time.perf_counter() - start) * 1000


def table(title: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n### {title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


@dataclass
class Bench:
    fdr: Path
    builds: Path
    """Kept between runs."""
    logs: Path
    """On the same disk, and removed at the end."""
    rounds: int
    seconds: int | None

    @property
    def log(self) -> Path:
        return self.logs / "run.fdr"

    def record(self, *options: object, log: Path | None = None) -> Command:
        return (self.fdr, "record", "-q", "-o", log or self.log, *options, "--")

    def uftrace(self) -> Command:
        return ("uftrace", "record", "--no-libcall", "--no-event", "--data", self.logs / "uftrace")

    def read(self, command: str, log: Path | None = None) -> dict[str, Any]:
        view: dict[str, Any] = json.loads(output(self.fdr, command, log or self.log, "--format", "json"))
        return view

    def build(self, name: str, kind: str, *arguments: object) -> Path:
        """Compiles a workload in one of these ways."""
        compilers: dict[str, Command] = {
            "plain": (CLANG,),
            "floor": (CLANG, "-DFLOOR"),
            "monotonic-floor": (CLANG, "-DMONOTONIC_FLOOR"),
            "fdr": (self.fdr, "cc", CLANG),
            "fdr-gcc": (self.fdr, "cc", "gcc"),
            "xray": (CLANG, *XRAY, "-no-pie", WORKLOADS / "xray_start.cpp", "-lstdc++"),
            "uftrace": (CLANG, "-pg", "-mfentry"),
            # With -pthread gcc would count by atomic instructions, beside which any other cost is small.
            "gcc-coverage": ("gcc", "--coverage", "-fprofile-update=single"),
            "gcc-lines": (self.fdr, "cc", "--lines", "gcc", "-fprofile-update=single"),
            "clang-coverage": (CLANG, "-fprofile-instr-generate=/dev/null", "-fcoverage-mapping"),
            "clang-lines": (self.fdr, "cc", "--lines", CLANG),
        }
        program = self.builds / f"{name}-{kind}"
        sources = [argument for argument in arguments if isinstance(argument, Path)]
        if not program.exists() or any(source.stat().st_mtime > program.stat().st_mtime for source in sources):
            run(*compilers[kind], "-O2", "-pthread", *arguments, "-lm", "-o", program)
        return program

    def best(self, cases: Mapping[str, Command], measure: Measure, rounds: int | None = None) -> dict[str, float]:
        """Each case's least figure. The cases take turns, so a slow spell hits them all."""
        figures: dict[str, list[float]] = {name: [] for name in cases}
        for _ in range(rounds or self.rounds):
            for name, command in cases.items():
                # One case must not pay for writing back, or for deleting, the last one's log.
                run("find", self.logs, "-mindepth", "1", "-delete")
                os.sync()
                figures[name].append(measure(command))
        return {name: min(values) for name, values in figures.items()}

    def duel(self, baseline: Command, cases: Mapping[str, Command]) -> dict[str, str]:
        """Each case's CPU time over the baseline's, with all of them taking turns on one core."""
        commands = ["exec " + shlex.join(map(str, command)) for command in (baseline, *cases.values())]
        lines = output(ROOT / "tools/duel", "--rounds", self.rounds, *commands).splitlines()
        return {name: " ".join(line.split()[:4]) for name, line in zip(cases, lines, strict=True)}

    def sqlite(self) -> Path:
        """The amalgamation in the libsqlite3-sys crate."""
        crate = self.builds / "sqlite"
        amalgamation = crate / "vendor/libsqlite3-sys/sqlite3"
        if not amalgamation.exists():
            self.crate("sqlite", "", 'libsqlite3-sys = { version = "=0.41.0", default-features = false }')
            run("cargo", "vendor", "--manifest-path", crate / "Cargo.toml", crate / "vendor")
        return amalgamation

    def crate(self, name: str, source: str, dependencies: str) -> Path:
        """Writes a Rust program, and gives its manifest."""
        crate = self.builds / name
        (crate / "src").mkdir(parents=True, exist_ok=True)
        (crate / "src/main.rs").write_text(source)
        package = f'[package]\nname = "{name}"\nedition = "2024"\n[workspace]\n[dependencies]\n'
        (crate / "Cargo.toml").write_text(package + dependencies)
        return crate / "Cargo.toml"
