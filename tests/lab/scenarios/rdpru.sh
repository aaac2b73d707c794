#!/usr/bin/env bash
# An ordinary user reads the clocks: freely, within a cpuset, and beside a real-time task that never yields.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"

launch taskset -c 13 workload /tmp/ready busy=1
as_nobody epyctop --format json -n 2 >user.json
as_nobody epyctop stat --quiet -i 2 -n 1 >user.txt

echo +cpuset >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/half && echo 8-15 >/sys/fs/cgroup/half/cpuset.cpus
(echo 0 >/sys/fs/cgroup/half/cgroup.procs && as_nobody epyctop --format json -n 1 >confined.json)
finish

# The kernel would otherwise hand ordinary tasks a twentieth of that CPU.
echo -1 >/proc/sys/kernel/sched_rt_runtime_us
mount -t debugfs debugfs /sys/kernel/debug
echo 0 >/sys/kernel/debug/sched/fair_server/cpu6/runtime
as_nobody taskset -c 0 epyctop stat --quiet --show Time_Of_Day_Seconds,usec,CPU,Busy%,Bzy_MHz -i 1 -n 14 >hogged.txt &
watcher=$!
wait_for test -s hogged.txt
taskset -c 6 chrt -f 50 sh -c 'while :; do :; done' &
hog=$!
as_nobody taskset -c 0-3 epyctop --format json -n 2 >hogged.json
kill $hog
wait $watcher
