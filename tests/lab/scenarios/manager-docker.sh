#!/usr/bin/env bash
# Docker's containers, started in each way that sets CPUs or a quota.
# shellcheck source=tests/lab/scenarios/advice.sh
source "${0%/*}/advice.sh"
start() {
    docker rm -f "$1" &>/dev/null || true
    wait_for eval "! docker inspect $1 &>/dev/null"
    docker run -d --name "$1" "${@:2}" busybox sleep 1000 >/dev/null
}
pid_of() { pgrep -fx 'sleep 1000'; }
restart() { docker restart -t 0 "$1" >/dev/null; }
# shellcheck disable=SC2046 # several flags
edit() { start "$1" --rm $(flags_in "$2"); }

start web
keep_pin plain web
start web --cpuset-cpus 0-1 --cpuset-mems 0
keep_pin bound web container:web
start web --rm
keep_pin removed web container:web
start web --cpus 0.1
raise_quota cpus web
start web --cpu-quota 10000
raise_quota quota web
start web --cpu-period 50000 --cpu-quota 5000
raise_quota period web
