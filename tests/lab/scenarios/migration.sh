#!/usr/bin/env bash
# Moves pages, and meets each way in which that can fall short.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"
on_node_3() { launch numactl --cpunodebind=3 --preferred=3 "$@"; }
free_kib() { awk '/MemFree/ { print $4 }' "/sys/devices/system/node/node$1/meminfo"; }
has_less_free() { (($(free_kib "$1") < $2)); }
# Only epyctop is to move anything.
echo 0 >/proc/sys/kernel/numa_balancing

echo 8 >/sys/devices/system/node/node3/hugepages/hugepages-2048kB/nr_hugepages
launch numactl --cpunodebind=3 --membind=3 workload /tmp/ready memory=140 small=144 huge=16 reserve=1024 busy=2
try dry epyctop pin "$pid" node:0 --migrate --dry-run
{ masks "$pid"; numastat -p "$pid"; } >after-dry.txt
verdict >/dev/null
try moved epyctop pin "$pid" node:0 --migrate --format json
verdict >verdict.txt
numastat -p "$pid" >moved.txt

# It is there, and node 1 is too full to take it.
mover=$pid
launch workload /tmp/ready "node1=$(($(free_kib 1) / 1024 - 150))"
try small epyctop pin "$mover" node:1 --migrate
masks "$mover" >after-small.txt
finish
pid=$mover
try stranger as_nobody epyctop pin "$pid" node:2 --migrate
try stranger-pin as_nobody epyctop pin "$pid" node:2

open_screen epyctop --pid "$pid"
see '% local'
press p / node:2 Enter m
see 'to move to node 2'
press y
see 'Pinned workload.*moved'
see '(99|100)% local'
close_screen
numastat -p "$pid" >moved-by-keys.txt
finish

on_node_3 workload /tmp/ready shared=120 children=2 small=8
try unshared epyctop pin "$pid" node:0 --migrate --format json
try tree epyctop pin "$pid" node:0 --migrate --children --shared --format json
for member in "$pid" $(pgrep -P "$pid"); do numastat -p "$member" >"member-$member.txt"; done
verdict >tree-verdict.txt
try tree-undo epyctop pin "$pid" --undo
for member in "$pid" $(pgrep -P "$pid"); do masks "$member"; done >tree-restored.txt
finish

echo +cpuset >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/box
echo 6-15 >/sys/fs/cgroup/box/cpuset.cpus
on_node_3 workload /tmp/ready memory=40
echo "$pid" >/sys/fs/cgroup/box/cgroup.procs
try narrowed epyctop pin "$pid" socket:0 --migrate --format json
echo 1-2 >/sys/fs/cgroup/box/cpuset.mems
try mems epyctop pin "$pid" node:3 --migrate
finish

# Each is interrupted once node 0 has begun to fill.
for victim in workload epyctop; do
    on_node_3 workload /tmp/ready small=400
    before=$(free_kib 0)
    epyctop pin "$pid" node:0 --migrate --format json >"stop-$victim.out" &
    pinner=$!
    until has_less_free 0 $((before - 40000)); do sleep 0.02; done
    if [[ $victim == workload ]]; then kill -KILL "$pid"; else kill -TERM $pinner; fi
    wait $pinner || echo $? >"stop-$victim.status"
    [[ $victim == workload ]] || { numastat -p "$pid" >cancelled.txt; finish; }
done
