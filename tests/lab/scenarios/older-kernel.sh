#!/usr/bin/env bash
# What differs before Linux 6.12. It needs --devices and --cgroup-v1, and runs under --quirk irperf-off.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"

launch taskset -c 2 workload /tmp/ready busy=1
epyctop --format json -n 2 >counters.json
finish

# NUMA balancing marks the pages of a process that runs, and this one touches only its first area again.
echo 1 >/proc/sys/kernel/numa_balancing
marked() { awk '$1 == "numa_pte_updates" { print $2 }' /proc/vmstat; }
has_marked() { (($(marked) > $1)); }
before=$(marked)
launch taskset -c 12 workload /tmp/ready shared=4 children=1 memory=20 small=80 busy=1
wait_for has_marked $((before + 25000))
epyctop --format json -i 0.1 -n 1 --pid "$pid" --placement sampled >sampled.json
try moved epyctop pin "$pid" node:0 --migrate --format json
numastat -p "$pid" >moved.txt
verdict >verdict.txt
finish
echo 0 >/proc/sys/kernel/numa_balancing

launch taskset -c 12 workload /tmp/ready mappings=2000
strace -o calls.txt -e trace=move_pages -s 0 epyctop pin "$pid" node:0 --migrate --format json >mappings.json
finish

# The drive is on node 0, and the queue of CPU 12 interrupts that half of the machine.
taskset -c 12 dd if=/dev/nvme0n1 of=/dev/null bs=512 iflag=direct status=none &
reader=$!
epyctop --format json -n 2 -i 1.2 >nvme.json
kill $reader
awk '/PCI-MSI/ { print $1 + 0 }' /proc/interrupts | while read -r irq; do
    mask=/proc/irq/$irq/smp_affinity_list
    if cp "$mask" /tmp/mask && cat /tmp/mask 2>/dev/null >"$mask"; then echo "$irq movable"; else echo "$irq managed"; fi
done >writes.txt

cpusets=/sys/fs/cgroup/cpuset
for group in batch batch/job; do
    mkdir $cpusets/$group
    echo 8,10 >$cpusets/$group/cpuset.cpus
    echo 0-3 >$cpusets/$group/cpuset.mems
done
launch workload /tmp/ready busy=3
echo "$pid" >$cpusets/batch/job/cgroup.procs
cure oversubscribed-cpus
finish
