#!/usr/bin/env bash
# check --fix and its undo, the same in the live view, and trial with counters. It needs --uncore and --systemd.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"
echo 0 >/proc/sys/kernel/numa_balancing
fix() { try "$1" epyctop check -n 2 -i 1.2 --fix "${@:2}"; }
state() { { grep -H '' /sys/devices/system/cpu/cpu[67]/cpuidle/state2/disable /proc/sys/vm/zone_reclaim_mode; masks "$pid"; } >"$1.state"; }

launch numactl --cpunodebind=0 --preferred=3 workload /tmp/ready memory=100 busy=1
echo 1 >/proc/sys/vm/zone_reclaim_mode
echo 1 >/sys/devices/system/cpu/cpu6/cpuidle/state2/disable
state start
fix unasked
state unasked
fix only --yes --only zone-reclaim
state only
epyctop undo >/dev/null
fix all --yes "$pid" --format json
state all
try undo epyctop undo
state undo
try again epyctop undo

open_screen 'epyctop check -n 2 -i 1.2 --fix --only cstate-siblings; sleep 600'
see 'Apply the safe remedies'
press y Enter
see 'Cured +cstate-siblings'
tmux kill-server
epyctop undo >/dev/null
finish

echo 0 >/proc/sys/vm/zone_reclaim_mode
open_screen epyctop
press 7
see 'warn +cstate-siblings'
press Enter
see 'idle-set'
press y
see 'Cured: cstate-siblings'
press u
see 'Restored idle state 2 of CPU 7'
close_screen
echo 0 >/sys/devices/system/cpu/cpu6/cpuidle/state2/disable

quota() { { cat /sys/fs/cgroup/system.slice/tight.service/cpu.max; systemctl show -p DropInPaths tight; } >"$1.quota"; }
start_unit tight CPUQuota=10% -- busy=1
quota start
fix quota unit:tight --yes --only cgroup-throttled --format json
quota fixed
try quota-undo epyctop undo
quota undone
systemctl stop tight

try trial epyctop trial 2 12 -n 2 --warmup 0 --format json -- bash -c 'for ((n = 0; n < 15000; n++)); do :; done'
