#!/bin/sh
# Compares the cost of a call under XRay's runtime and under `fdr cc --xray`, from one object file.
# Usage: benches/stand-in.sh [FDR]
set -eu
fdr=${1:-fdr}
cxx=${CXX:-clang++-19}
dir=$(mktemp -d)
trap 'rm -rf "$dir"' EXIT

"$cxx" -O2 -fxray-instrument -c "$(dirname "$0")/stand-in.cpp" -o "$dir/app.o"
"$cxx" -fxray-instrument "$dir/app.o" -o "$dir/xray"
"$fdr" cc --xray "$cxx" "$dir/app.o" -o "$dir/fdr"
"$dir/xray" >"$dir/xray.txt"
"$dir/fdr" >"$dir/fdr.txt"
printf '%-30s %8s %8s %8s\n' 'ns per call' XRay fdr ratio
paste "$dir/xray.txt" "$dir/fdr.txt" |
    awk -F '\t' '{ printf "%-30s %8.1f %8.1f %8.2f\n", $1, $2, $4, $4 / $2 }'
