# shellcheck shell=bash
# Sets `root`, `FDR` and `sqlite` for a benchmark, and moves it to a directory of its own.
set -euo pipefail
export LC_ALL=C

root=$(cd "$(dirname "$0")/.." && pwd)
sqlite=${1:+$(realpath "$1")}
if [ -z "${FDR:-}" ]; then
    cargo build --quiet --release --manifest-path "$root/Cargo.toml" --package fdr
    FDR=${CARGO_TARGET_DIR:-$root/target}/release/fdr
fi
FDR=$(realpath "$(command -v "$FDR")")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

if [ -z "$sqlite" ]; then
    cargo new --quiet --vcs none fetch
    (cd fetch && cargo add --quiet --no-default-features libsqlite3-sys && cargo vendor --quiet >/dev/null)
    sqlite=$work/fetch/vendor/libsqlite3-sys/sqlite3
fi
