#!/usr/bin/env bash
# Takes CPUs away and brings them back while epyctop samples.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"
launch taskset -c 2 workload /tmp/ready busy=1

# CPU 7 was never seen online. CPU 8 is the one that is asked for its socket's energy. CPU 5 is back within one interval.
set_online 7 0
epyctop --format json -i 3 -n 7 >returned.json &
snapshot=$!
sleep 6
set_online 8 0
set_online 5 0
set_online 5 1
sleep 3
set_online 7 1
set_online 8 1
set_online 11 0
# By MSR the clock of an idle CPU is rough, so each gets work.
for cpu in 5 7 8; do taskset -c $cpu timeout 6 sh -c 'while :; do :; done' & done
wait $snapshot
