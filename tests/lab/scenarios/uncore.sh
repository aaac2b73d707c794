#!/usr/bin/env bash
# Traffic, fills and limits. With an argument, also with few descriptors, beside perf stat and across a hotplug.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"
launch taskset -c 2 workload /tmp/ready busy=1
launch taskset -c 10 workload /tmp/ready busy=1
snapshot=(epyctop --snapshot --format json --counters all --pid "$pid" -n 2 -i 1.5)
"${snapshot[@]}" >plain.json
(($#)) || exit 0

prlimit --nofile=32:32 setpriv --bounding-set=-sys_resource "${snapshot[@]}" >few-descriptors.json
as_nobody epyctop --snapshot --format json -n 1 >nobody.json
echo 1 >/sys/module/zen_hsmp/parameters/busy
epyctop --snapshot --format json -n 1 -i 0.2 >busy.json
echo 0 >/sys/module/zen_hsmp/parameters/busy

# beside_perf NAME MODIFIER: perf stat wants every counter of the L3s and the fabric, and half of the cores'.
beside_perf() {
    local events=() number
    for number in {1..16}; do events+=(-e "amd_df/event=$number/$2"); done
    for number in {1..6}; do events+=(-e "amd_l3/event=$number/$2"); done
    perf stat -a -o /dev/null "${events[@]}" -e r1,r2,r3,r4,r5 -- sh -c "${snapshot[*]} >$1.json"
}
beside_perf beside-perf ''
beside_perf beside-pinned-perf D

# CPU 8 reads an L3, the fabric and the memory controllers of socket 1.
epyctop record --counters all --pid "$pid" -i 1.5 hotplug.etop &
recorder=$!
wait_for test -s hotplug.etop
set_online 8 0
has_grown() { (($(stat -c %s hotplug.etop) > $1)); }
for _ in {1..6}; do wait_for has_grown "$(stat -c %s hotplug.etop)"; done
kill $recorder
wait $recorder
set_online 8 1

perf_events() { find "/proc/$(pidof epyctop)/fd" -lname '*perf_event*' | wc -l; }
open_screen epyctop
see 'Machine.* [0-9]{4} '
perf_events >open-on-load.txt
press c c
see 'Socket 1 .*[ ~]7[3-7]\.[0-9] '
perf_events >open-on-traffic.txt
screen >traffic.txt
press c
see MHz
sleep 3
perf_events >open-again.txt
press 3 / "$pid" Enter m
see 'Remote fills ~?7[456]%'
close_screen
