#!/usr/bin/env bash
# bench with small arrays: where its threads and pages are, and the limits that it keeps to.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"

small=(epyctop bench --size 1M --force --format json)

try placed strace -ff -ttt -s 4096 -e trace=sched_setaffinity,move_pages -o trace "${small[@]}" bandwidth latency
try cores strace -f -e trace=sched_setaffinity -o cores.trace "${small[@]}" cores
try user as_nobody "${small[@]}" latency --cpus node:1
try too-large epyctop bench --size 400M --force

echo '+cpuset +memory' >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/job
echo 8-9 >/sys/fs/cgroup/job/cpuset.cpus
echo 1 >/sys/fs/cgroup/job/cpuset.mems
echo 64M >/sys/fs/cgroup/job/memory.max
in_job() { (echo $BASHPID >/sys/fs/cgroup/job/cgroup.procs && exec "$@"); }
try confined in_job "${small[@]}"
try limited in_job epyctop bench --size 32M --force
echo +cpu >/sys/fs/cgroup/cgroup.subtree_control
echo 8-15 >/sys/fs/cgroup/job/cpuset.cpus
echo '250000 100000' >/sys/fs/cgroup/job/cpu.max
try quota in_job "${small[@]}" cores

launch taskset -c 2 workload /tmp/ready busy=1
try busy epyctop bench --size 1M
try forced "${small[@]}" latency --cpus 0
finish
