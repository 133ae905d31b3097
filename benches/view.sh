#!/usr/bin/env bash
# Times `fdr view` in a headless browser on logs of SQLite, which are in the page cache.
#
#   benches/view.sh [SQLITE_DIR]
#
# SQLITE_DIR and FDR are as for reader.sh. Needs what scripts/install-tools installs, and 4 GB in TMPDIR.
# shellcheck source=benches/prelude.sh
. "$(dirname "$0")/prelude.sh"

"$FDR" cc clang -O2 -I "$sqlite" "$root/benches/workloads/sqlite_load.c" "$sqlite/sqlite3.c" -o sqlite -lm

echo '| Log | M events | first picture, s | times `fdr report` | table, s | zoom or pan: median, ms | worst | peak MB |'
echo '|---|---|---|---|---|---|---|---|'
# row TITLE ROWS OPTIONS...
row() {
    "$FDR" record --quiet "${@:3}" -- ./sqlite "$2" >/dev/null 2>&1
    sync run.fdr
    node "$root/benches/view.mjs" "$FDR" "$1" run.fdr
}
row 'a ring of 64 MB' 100000 --size 64M
row 'a stream' 77000 --mode stream --size 1G
row 'a stream' 370000 --mode stream --size 4G
