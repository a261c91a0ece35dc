#!/usr/bin/env bash
# The example server's throughput with the layer, as a share of its throughput without.
#
#   cargo build --release --example server --features axum
#   benches/wrk.sh [PAIRS]
#
# Two servers on loopback take turns under wrk for a second each. They run on core 0 and wrk
# on core 1, as sharing cores makes the figures swing. The default 15 pairs take about 35 seconds.
# SERVER names another build of the example.
set -euo pipefail
export LC_ALL=C

pairs=${1:-15}
server=${SERVER:-${CARGO_TARGET_DIR:-$(dirname "$0")/../target}/release/examples/server}
fail() { echo "wrk.sh: $*" >&2; exit 1; }
[[ $pairs =~ ^[1-9][0-9]*$ ]] || fail "PAIRS must be a whole number above 0"
command -v wrk >/dev/null || fail "wrk is not installed"
[[ -x $server ]] || fail "run first: cargo build --release --example server --features axum"

scratch=$(mktemp -d)
servers=()
trap 'kill "${servers[@]}" 2>/dev/null; rm -r "$scratch"' EXIT

cat >"$scratch/rules.toml" <<'RULES'
[[rule]]
name = "api"
path = "/api/*"
limit = "10000000/s"
RULES

# Starts a server, and sets the variable named $1 to a URL on it.
start() {
    taskset -c 0 "$server" --listen 127.0.0.1:0 "${@:2}" >"$scratch/$1" &
    servers+=($!)
    for _ in {1..100}; do
        sleep 0.1
        if read -r _ _ url <"$scratch/$1"; then
            printf -v "$1" %s "$url/api/orders"
            return
        fi
    done
    fail "the server did not start"
}

# Requests a second. A denial is cheap and would flatter the layer, so it is an error.
rate() {
    taskset -c 1 wrk --threads 1 --connections 32 --duration 1s "$1" | awk '
        /Non-2xx|Socket errors/ { print > "/dev/stderr"; exit 1 }
        /^Requests\/sec/ { print $2 }'
}

bare='' limited=''
start bare
start limited --rules "$scratch/rules.toml"

echo "without with ratio"
for ((pair = 0; pair < pairs; pair++)); do
    # Each goes first in turn, so that a drift in the machine's speed cancels out.
    if ((pair % 2)); then
        with=$(rate "$limited")
        without=$(rate "$bare")
    else
        without=$(rate "$bare")
        with=$(rate "$limited")
    fi
    awk -v a="$without" -v b="$with" 'BEGIN { printf "%.0f %.0f %.3f\n", a, b, b / a }' |
        tee -a "$scratch/pairs"
done
sort -n -k3 "$scratch/pairs" | awk '
    { ratio[NR] = $3 }
    END { printf "median ratio %.3f\n", (ratio[int((NR + 1) / 2)] + ratio[int(NR / 2) + 1]) / 2 }'
