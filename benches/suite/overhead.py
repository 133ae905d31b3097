"""What recording and reading cost."""

import collections
import re
import subprocess
from pathlib import Path

from bench import ROOT, WORKLOADS, Bench, Command, output, printed, run, table, wall_ms


def ratios(title: str, unit: str, figures: dict[str, float], base: str) -> None:
    rows = [(name, f"{value:.2f}", f"{value / figures[base]:.2f}") for name, value in figures.items()]
    table(title, ("", unit, f"times {base}"), rows)


def xray_clock() -> str:
    """XRay reads the TSC only if this file tells it the frequency."""
    files = ("tsc_freq_khz", "cpufreq/cpuinfo_max_freq")
    return "TSC" if any(Path("/sys/devices/system/cpu/cpu0", file).exists() for file in files) else "clock_gettime"


def call(bench: Bench) -> None:
    def built(kind: str) -> Command:
        # Five laps of the default ring, in short rounds of which the median counts.
        return (bench.build("call", kind, WORKLOADS / "call_cost.c"), 20_000, 1000)

    cases = {
        "plain": built("plain"),
        "floor": built("floor"),
        "fdr ring (TSC)": (*bench.record(), *built("fdr")),
        "fdr ring, built by gcc": (*bench.record(), *built("fdr-gcc")),
        "fdr ring, without rseq": ("env", "GLIBC_TUNABLES=glibc.pthread.rseq=0", *bench.record(), *built("fdr")),
        "fdr ring, --min-duration 5us": (*bench.record("--min-duration", "5us"), *built("fdr")),
        "fdr ring, --clock coarse": (*bench.record("--clock", "coarse"), *built("fdr")),
        "two clock_gettime": built("monotonic-floor"),
        "fdr ring, --clock monotonic": (*bench.record("--clock", "monotonic"), *built("fdr")),
        "fdr stream": (*bench.record("--mode", "stream"), *built("fdr")),
        "fdr count": (*bench.record("--mode", "count"), *built("fdr")),
        f"XRay FDR ({xray_clock()})": built("xray"),
        "uftrace (clock_gettime)": (*bench.uftrace(), *built("uftrace")),
    }
    ratios("One tiny C call", "ns", bench.best(cases, printed), "floor")


def threads(bench: Bench) -> None:
    floor, traced = (bench.build("threads", kind, WORKLOADS / "threads.c") for kind in ("floor", "fdr"))
    cases: dict[str, Command] = {}
    for count in (1, 2):
        cases |= {f"floor {count}": (floor, count), f"fdr {count}": (*bench.record(), traced, count)}
    best = bench.best(cases, printed)
    pairs = {name: (best[f"{name} 1"], best[f"{name} 2"]) for name in ("floor", "fdr")}
    rows = [(name, f"{one:.2f}", f"{two:.2f}", f"{two / one:.2f}") for name, (one, two) in pairs.items()]
    table("Two threads at once", ("", "one alone, ns", "slower of two, ns", "ratio"), rows)


def sqlite(bench: Bench) -> None:
    source = bench.sqlite()
    checksums = set()

    def built(kind: str) -> Path:
        return bench.build("sqlite", kind, f"-I{source}", source / "sqlite3.c", WORKLOADS / "sqlite_load.c")

    def own_ms(command: Command) -> float:
        done = run(*command)
        checksums.add(done.stdout)
        return float(re.findall(r"^([\d.]+) s$", done.stderr, re.MULTILINE)[0]) * 1000

    def recorded(*options: str) -> Command:
        return (*bench.record(*options), built("fdr"))

    cases = {
        "plain": (built("plain"),),
        "fdr --paused": recorded("--paused"),
        "fdr count": recorded("--mode", "count"),
    }
    slow = {
        "fdr ring": recorded(),
        "fdr stream": recorded("--mode", "stream"),
        f"XRay FDR ({xray_clock()})": (built("xray"),),
        "uftrace (clock_gettime)": (*bench.uftrace(), built("uftrace")),
    }
    # Differences of a few percent need more rounds than differences of many times.
    best = bench.best(cases, own_ms, 4 * bench.rounds) | bench.best(slow, own_ms)
    ratios("SQLite, every function instrumented", "ms", best, "plain")
    if len(checksums) != 1:
        raise SystemExit(f"the checksums differ: {checksums}")

    run(*recorded())
    report = bench.read("report")
    ours: collections.Counter[str] = collections.Counter()
    for function in report["functions"]:
        ours[function["name"]] += function["calls"]
    theirs = counts_by_xray(bench, built("xray"))
    if +ours != +theirs or not report["overwritten_events"]:
        raise SystemExit(f"the counts differ from XRay's: {ours - theirs}, {theirs - ours}")
    print(f"The counts of all {ours.total():,} calls equal those of XRay's counting handler, with the ring wrapped.")


def counts_by_xray(bench: Bench, program: Path) -> "collections.Counter[str]":
    run("env", f"COUNT_TO={bench.logs / 'counts'}", program)
    names = {int(line.split()[0], 16): line.split()[2] for line in output("nm", "--defined-only", program).splitlines()}
    counts: collections.Counter[str] = collections.Counter()
    for line in (bench.logs / "counts").read_text().splitlines():
        address, calls = line.split()
        counts[names[int(address, 16)]] += int(calls)
    return counts


# For each tracer: its attribute, what `main` starts with, and its crates.
RUST_TRACERS = {
    "plain": ("", "", ""),
    "fdr": ("#[fdr_writer::instrument]", "", f'fdr-writer = {{ path = "{ROOT}/fdr-writer" }}'),
    "tracing": (
        "#[tracing::instrument(skip_all)]",
        "use tracing_subscriber::prelude::*;"
        "let builder = tracing_chrome::ChromeLayerBuilder::new().writer(std::io::sink());"
        "let (layer, _flush) = builder.include_locations(false).build();"
        "tracing_subscriber::registry().with(layer).init();",
        'tracing = "0.1"\ntracing-chrome = "0.7"\ntracing-subscriber = "0.3"',
    ),
    "fastrace": (
        "#[fastrace::trace]",
        "struct Discard; impl fastrace::collector::Reporter for Discard {"
        "fn report(&mut self, _: Vec<fastrace::collector::SpanRecord>) {} }"
        "fastrace::set_reporter(Discard, Default::default());",
        'fastrace = { version = "0.7", features = ["enable"] }',
    ),
}
# fastrace records only under a root span, which each thread needs.
FASTRACE_ROOT = (
    'let root = fastrace::Span::root("root", fastrace::collector::SpanContext::random());'
    "let _parent = root.set_local_parent();"
)


def rust(bench: Bench) -> None:
    unmarked = re.sub(r"^ *(#\[instrument.*|use fdr_writer.*|//!.*)\n", "", (ROOT / "examples/demo.rs").read_text(), flags=re.MULTILINE)
    cases: dict[str, Command] = {}
    for name, (attribute, set_up, crates) in RUST_TRACERS.items():
        source = re.sub(r"^( *)((pub )?fn (?!main))", rf"\1{attribute} \2", unmarked, flags=re.MULTILINE)
        if name == "fastrace":
            source = source.replace("move || work(number)", f"move || {{ {FASTRACE_ROOT} work(number) }}")
        source = source.replace("fn main() {", "fn main() {" + set_up)
        manifest = bench.crate(f"demo-{name}", source, crates)
        run("cargo", "build", "--release", "--manifest-path", manifest, "--target-dir", bench.builds / "target")
        program = bench.builds / f"target/release/demo-{name}"
        cases[name] = (*bench.record(), program) if name == "fdr" else (program,)
    ratios("The Rust example, whole process", "ms", bench.best(cases, wall_ms), "plain")
    for benchmark in ("append", "peers", "queue"):
        text = output("cargo", "bench", "--manifest-path", ROOT / "benches/Cargo.toml", "--bench", benchmark)
        print(f"\n### cargo bench -p fdr-benches --bench {benchmark}\n\n```\n{text[text.index('Best of') :]}```")


def start(bench: Bench) -> None:
    rows = []
    for count in (1, 1_000, 10_000, 100_000):
        source = bench.builds / f"start{count}.c"
        if not source.exists():
            functions = "".join(f"int function_{index}(int x) {{ return x + {index}; }}\n" for index in range(count - 1))
            source.write_text(functions + "int main(void) { return 0; }\n")
        program = bench.build(f"start{count}", "fdr", "-O0", source)
        best = bench.best({"alone": (program,), "recorded": (*bench.record(), program)}, wall_ms)
        rows.append((f"{count:,}", f"{best['alone']:.1f}", f"{best['recorded'] - best['alone']:.1f}"))
    table("Start and end under fdr record, default ring", ("functions", "alone, ms", "added, ms"), rows)


def reader(bench: Bench) -> None:
    print("\n### Reading\n\n```", flush=True)
    subprocess.run(["env", f"FDR={bench.fdr}", ROOT / "benches/reader.sh", bench.sqlite()], check=True)
    print("```")
