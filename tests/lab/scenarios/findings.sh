#!/usr/bin/env bash
# Real processes and settings that break the rules of `check`, and the remedies that it prints.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"

try idle epyctop check --strict

launch numactl --cpunodebind=0 --preferred=3 workload /tmp/ready memory=100 busy=1
cure remote-memory
finish

launch taskset -c 5 workload /tmp/ready busy=2
cure single-cpu-binding
finish

launch taskset -c 8,10 workload /tmp/ready busy=3
cure oversubscribed-cpus
finish

launch taskset -c 5 workload /tmp/ready busy=2
open_screen epyctop
press 7
see 'warn +single-cpu-binding'
press p
see 'New +4-7 \(CCD 1\)'
press y
see 'Pinned workload'
see 'no warning'
masks "$pid" >picked.txt
close_screen
finish

echo 1 >/proc/sys/vm/zone_reclaim_mode
echo 1 >/sys/devices/system/cpu/cpu6/cpuidle/state2/disable
check settings
echo 0 >/proc/sys/vm/zone_reclaim_mode
echo 0 >/sys/devices/system/cpu/cpu6/cpuidle/state2/disable

launch taskset -c 4 workload /tmp/ready memory=1000
taskset -c 5 sh -c 'while :; do dd if=/dev/zero of=/dev/shm/spill bs=1M count=200 status=none; done' &
spiller=$!
sleep 3
check pressure
kill $spiller
finish
