#!/usr/bin/env bash
# The server's speed behind nginx, and its memory under a flood. It needs nginx, wrk and Linux.
#
#   cargo build --release -p millpond-server
#   server/bench.sh [PAIRS]          nginx asking the server, beside nginx asking an nginx for a 204
#   server/bench.sh flood [FLAG...]  memory and latency while every request has a new address
#
# Both sides of a pair use proxies/nginx.conf, and serve a file. Everything is on loopback, and
# each run takes about half a minute. SERVER names another build, and ROUNDS lengthens the flood.
set -euo pipefail
cd "$(dirname "$0")"
export LC_ALL=C PATH=$PATH:/usr/sbin

server=${SERVER:-${CARGO_TARGET_DIR:-../target}/release/millpond-server}
fail() { echo "bench.sh: $*" >&2; exit 1; }
[[ ${1:-1} =~ ^([1-9][0-9]*|flood)$ ]] || fail "expected a number of pairs, or flood"
[[ -x $server ]] || fail "run first: cargo build --release -p millpond-server"

scratch=$(mktemp -d)
chmod 755 "$scratch"
trap 'kill $(jobs -p) 2>/dev/null; wait; rm -r "$scratch"' EXIT

# start_server LIMIT [FLAG...]: sets $address.
start_server() {
    printf 'trusted_proxies = ["127.0.0.1"]\nrule = [{ name = "site", limit = "%s" }]\n' "$1" >"$scratch/rules.toml"
    "$server" --rules "$scratch/rules.toml" --listen 0 --proxy nginx "${@:2}" >"$scratch/address" &
    sleep 0.5
    address=$(sed 's|.*//||' "$scratch/address")
    [[ $address ]] || fail "the server did not start"
}

# start_nginx NAME: runs the `http` block on standard input, with a worker for each core.
start_nginx() {
    cat >"$scratch/$1.conf" <<END
daemon off; pid $1.pid; worker_processes auto; events {}
http {
    access_log off; keepalive_requests 1000000; open_file_cache max=1;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    scgi_temp_path temp; uwsgi_temp_path temp;
    $(cat)
}
END
    nginx -p "$scratch" -c "$1.conf" -e stderr &
}

# site NAME PORT ADDRESS: the manual's configuration, which asks ADDRESS.
site() {
    start_nginx "$1" < <(sed "s/:8080/:$2/; s/127.0.0.1:8429/$3/; s|proxy_pass http://127.0.0.1:3000|root .|" proxies/nginx.conf)
}

# load ARGUMENT...: prints requests a second, and p99 and the longest wait in microseconds.
load() {
    wrk --threads 1 --connections 32 --script "$scratch/load.lua" "$@" | sed -n 's/^result //p' | grep . ||
        fail "some requests failed or were denied"
}

cat >"$scratch/load.lua" <<'END'
function done(summary, latency)
    local errors = summary.errors
    if errors.connect + errors.read + errors.write + errors.status + errors.timeout == 0 then
        local rate = summary.requests / summary.duration * 1e6
        print(string.format("result %.0f %d %d", rate, latency:percentile(99), latency.max))
    end
end
END

median() {
    cut -d' ' -f"$1" "$scratch/pairs" | sort -g |
        awk '{ all[NR] = $1 } END { print (all[int((NR + 1) / 2)] + all[int(NR / 2) + 1]) / 2 }'
}

compare() {
    start_server 100000000/s
    echo hello >"$scratch/page"
    start_nginx peer <<<'server { listen 127.0.0.1:18429; return 204; }'
    site ours 18080 "$address"
    site theirs 18081 127.0.0.1:18429
    sleep 0.5
    local -A rate p99
    echo "ours/s theirs/s ratio ours_p99_us theirs_p99_us"
    for ((pair = 0; pair < $1; pair++)); do
        # Each goes first in turn, so that a drift in the machine's speed cancels out.
        for side in $((pair % 2)) $((1 - pair % 2)); do
            result=$(load --duration 1s "http://127.0.0.1:1808$side/page")
            read -r "rate[$side]" "p99[$side]" _ <<<"$result"
        done
        ratio=$(awk "BEGIN { printf \"%.3f\", ${rate[0]} / ${rate[1]} }")
        echo "${rate[0]} ${rate[1]} $ratio ${p99[0]} ${p99[1]}" | tee -a "$scratch/pairs"
    done
    echo "$(median 1) $(median 2) $(median 3) $(median 4) $(median 5) are the medians"
}

# Every address stays in debt, so the table is full within seconds.
flood() {
    start_server 100000/year "$@"
    local pid=$!
    cat >>"$scratch/load.lua" <<'END'
function init(arguments) sent = arguments[1] * 2^24 end
function request()
    sent = sent + 1
    local function byte(at) return math.floor(sent / 256^at) % 256 end
    local address = string.format("%d.%d.%d.%d", byte(3), byte(2), byte(1), byte(0))
    return wrk.format("GET", "/", { ["X-Original-Method"] = "GET", ["X-Original-URI"] = "/", ["X-Forwarded-For"] = address })
end
END
    echo "addresses/s p99_us longest_us resident_kB peak_kB"
    for ((round = 11; round < 11 + ${ROUNDS:-6}; round++)); do
        result=$(load --duration 5s "http://$address/" -- "$round")
        echo "$result $(awk '/^VmHWM/ { peak = $2 } /^VmRSS/ { print $2, peak }' /proc/$pid/status)"
    done
}

if [[ ${1-} == flood ]]; then flood "${@:2}"; else compare "${1:-15}"; fi
