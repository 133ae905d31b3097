#!/usr/bin/env bash
# Times `fdr report` beside `uftrace report` on the same programs, and prints its peak memory and
# what compression gives. Each time is the best of a few runs, with the log in the page cache.
#
#   benches/reader.sh [SQLITE_DIR]
#
# SQLITE_DIR holds the amalgamation, sqlite3.c and sqlite3.h; without it, cargo fetches the one in
# the libsqlite3-sys crate. Needs clang, uftrace, GNU time and about 7 GB in TMPDIR.
# FDR names the command to time; by default it is built. LARGE=0 skips the log of 400 M events.
# shellcheck source=benches/prelude.sh
. "$(dirname "$0")/prelude.sh"

cat >loop.c <<'C'
#include <stdlib.h>
__attribute__((noinline)) void leaf(void) { __asm__ volatile(""); }
int main(int argc, char **argv) {
  for (long calls = atol(argv[argc - 1]); calls > 0; calls--) leaf();
}
C

# build NAME ARGS...: makes NAME for fdr and NAME-pg for uftrace.
build() {
    "$FDR" cc clang -O2 "${@:2}" -o "$1" &
    clang -O2 -pg -mfentry "${@:2}" -o "$1-pg"
    wait $!
}

# measure RUNS COMMAND...: sets `nanos` to the best time and `kilobytes` to the highest peak.
measure() {
    local run start took
    nanos=0 kilobytes=0
    for ((run = 0; run < $1; run++)); do
        start=$(date +%s%N)
        command time --format %M --output peak "${@:2}" >/dev/null
        took=$(($(date +%s%N) - start))
        nanos=$((nanos == 0 || took < nanos ? took : nanos))
        kilobytes=$(($(<peak) > kilobytes ? $(<peak) : kilobytes))
    done
}

# row TITLE EVENTS FILE: prints the last measurement beside uftrace's rate.
row() {
    awk -v title="$1" -v events="$2" -v bytes="$(du -sB1 "$3" | cut -f1)" -v nanos="$nanos" \
        -v kilobytes="$kilobytes" -v peer="$peer_rate" 'BEGIN {
        rate = events * 1e9 / nanos
        printf "%-28s %9.1f %11.1f %10.1f %8.1f %12.2f\n",
            title, events / 1e6, rate / 1e6, rate / peer, kilobytes / 1024, bytes / events
    }'
}

# peer TITLE NAME ARGS...
peer() {
    uftrace record --no-libcall --no-event --data peer.data "./$2-pg" "${@:3}" >/dev/null 2>&1
    # uftrace writes 16 bytes for each entry and exit.
    local events=$(($(du -cb peer.data/[0-9]*.dat | tail -1 | cut -f1) / 16))
    sync
    measure 2 uftrace report --no-pager --data peer.data
    peer_rate=$((events * 1000 / (nanos / 1000000)))
    row "$1: uftrace" "$events" peer.data
    rm -r peer.data
}

# ours TITLE NAME ARGS...
ours() {
    "$FDR" record --mode stream -o run.fdr -- "./$2" "${@:3}" >/dev/null 2>&1
    events=$("$FDR" info run.fdr --format csv | awk -F, 'NR > 1 { sum += $6 } END { printf "%.0f", sum }')
    sync
    measure 5 "$FDR" report run.fdr
    row "$1: fdr" "$events" run.fdr
}

build loop loop.c
build sqlite -I"$sqlite" "$sqlite/sqlite3.c" "$root/benches/workloads/sqlite_load.c" -lm

printf '%-28s %9s %11s %10s %8s %12s\n' log 'M events' 'M events/s' 'x uftrace' 'peak MB' 'bytes/event'
peer loop loop 20000000
ours loop loop 20000000
[ "${LARGE:-1}" = 0 ] || ours 'long loop' loop 200000000
peer SQLite sqlite
ours SQLite sqlite
"$FDR" merge run.fdr --compress -o run.fdr
measure 5 "$FDR" report run.fdr
row 'SQLite: fdr, compressed' "$events" run.fdr
