#!/usr/bin/env bash
# Changes that are interrupted, predicted or undone by a later run, and CPU time by mode.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"
free_kib() { awk '/MemFree/ { print $4 }' /sys/devices/system/node/node0/meminfo; }
wait_for_move() { until (($(free_kib) < before - 30000)); do sleep 0.02; done; }
tree_masks() { for member in "$pid" $(pgrep -P "$pid"); do masks "$member"; done; }
echo 0 >/proc/sys/kernel/numa_balancing

taskset -c 2 sh -c 'while :; do :; done' &
in_user=$!
taskset -c 5 dd if=/dev/zero of=/dev/null bs=1M &
in_kernel=$!
# Loading a program causes interrupts, which only the one that starts first would count. So they go to other CPUs.
for irq in /proc/irq/[0-9]*; do
    if grep -qx '[25]' "$irq/effective_affinity_list"; then echo 0 2>/dev/null >"$irq/smp_affinity_list" || true; fi
done
mpstat -P 2,5 -o JSON 6 1 >mpstat.json &
epyctop --format json -i 6 -n 1 >times.json
wait $!
kill $in_user $in_kernel

pids=()
for _ in 1 2 3; do
    launch numactl --cpunodebind=3 workload /tmp/ready memory=40 busy=2
    pids+=("$pid")
done
try spread epyctop pin "${pids[*]}" all --spread --migrate
epyctop --format json -n 1 --pid "${pids[*]}" >spread.json
kill "${pids[@]}"

launch workload /tmp/ready shared=1 children=3
cpuset=/sys/fs/cgroup/box
echo +cpuset >/sys/fs/cgroup/cgroup.subtree_control
mkdir $cpuset
echo 4-7 >$cpuset/cpuset.cpus
echo "$pid" >$cpuset/cgroup.procs
for flag in --dry-run ''; do
    try "stranger$flag" as_nobody epyctop pin "$pid" 4 $flag
    try "outside$flag" epyctop pin "$pid" 0 $flag
    try "narrowed$flag" epyctop pin "$pid" 3-5 $flag
    try "inside$flag" epyctop pin "$pid" 5 $flag
done
epyctop undo --all >/dev/null

mkdir -m 700 /tmp/small
mount -t tmpfs -o size=64k,mode=700 none /tmp/small
on_small() { EPYCTOP_STATE_DIR=/tmp/small epyctop "$@"; }
fill() { cat /dev/zero >>/tmp/small/filler 2>/dev/null || true; }
tree_masks >full-before.txt
on_small pin "$pid" 5 --children >/dev/null
on_small pin "$pid" 6 --children >/dev/null
fill
try full-pin on_small pin "$pid" 7 --children
tree_masks >full-refused.txt
try full-undo on_small undo
tree_masks >full-undone.txt
fill
try full-undo-all on_small undo --all
tree_masks >full-after.txt
fill
try full-record epyctop record /tmp/small/none.etop -n 1 -i 0.1
ls /tmp/small >full-files.txt
finish

dd if=/dev/vda of=/dev/null bs=4k count=8 iflag=direct status=none
irq=$(irq_of config)
cat "/proc/irq/$irq/smp_affinity_list" >irq-before.txt
open_screen epyctop
press 6
see vda
select_device vda
press Enter j
see "─ IRQ $irq "
press p / 9 Enter y
see 'Moved IRQ'
close_screen
cat "/proc/irq/$irq/smp_affinity_list" >irq-moved.txt
try irq-list epyctop undo --list --format json
try irq-undo epyctop undo --format json
cat "/proc/irq/$irq/smp_affinity_list" >irq-after.txt

launch numactl --cpunodebind=3 workload /tmp/ready small=400
before=$(free_kib)
try overtaken epyctop pin "$pid" node:0 --migrate --format json &
wait_for_move
try overtaking epyctop undo
wait $!
finish

launch numactl --cpunodebind=3 workload /tmp/ready small=400
before=$(free_kib)
open_screen "epyctop --pid $pid 2>$OUT/terminated.err; echo \$? >$OUT/terminated.status"
see '% local'
viewer=$(pgrep -x -P "$(tmux display -p '#{pane_pid}')" epyctop)
press p / node:0 Enter m
see 'to move to node 0'
press y
wait_for_move
kill -TERM "$viewer"
wait_for test -s terminated.status
finish
