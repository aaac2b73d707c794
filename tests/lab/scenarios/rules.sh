#!/usr/bin/env bash
# Makes the rules fire that findings.sh and guests.sh do not. It needs --uncore and --devices.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"
cpufreq=/sys/devices/system/cpu/cpufreq
set_all() { echo "$2" | tee $cpufreq/policy*/"$1" >/dev/null; }
echo 0 >/proc/sys/kernel/numa_balancing

# The emulator sets the hypervisor flag, under which some rules are silent.
sed 's/ hypervisor//' /proc/cpuinfo >/tmp/cpuinfo
mount --bind /tmp/cpuinfo /proc/cpuinfo
launch taskset -c 4,5 workload /tmp/ready busy=2
set_all scaling_max_freq 2000000
blocks=(/sys/devices/system/node/node2/memory[0-9]*)
for block in "${blocks[@]:2:4}"; do echo offline >"$block/state" || :; done
cure frequency-capped
for block in "${blocks[@]:2:4}"; do echo online >"$block/state" || :; done
finish

set_all scaling_governor powersave
set_all energy_performance_preference performance
taskset -c 6 bash -c 'while :; do for ((n = 0; n < 1500; n++)); do :; done; read -rt 0.15 <> <(:) || :; done' &
bursts=$!
cure governor
kill $bursts
umount /proc/cpuinfo

echo 1 | tee /sys/devices/system/cpu/cpu*/cpuidle/state2/disable >/dev/null
cure idle-polling

launch taskset -c 4 workload /tmp/ready splitting=1
epyctop --format json -n 2 >thp.json
finish

# Each reading of the drive's temperature fires the interrupt of its admin queue, which can be moved.
echo +cpuset >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/quiet && echo 14-15 >/sys/fs/cgroup/quiet/cpuset.cpus
echo isolated >/sys/fs/cgroup/quiet/cpuset.cpus.partition
echo 14 >"/proc/irq/$(awk '/nvme0q0/ { print $1 + 0 }' /proc/interrupts)/smp_affinity_list"
cp /bin/sleep /tmp/irqbalance
/tmp/irqbalance 1000 &
balancer=$!
perl -e 'open F, shift or die; sysseek F, 0, 0 while sysread F, $_, 16' /sys/class/nvme/nvme0/hwmon*/temp1_input &
cure irq-remote
kill $! $balancer
rmdir /sys/fs/cgroup/quiet

# Three busy guests: one drifts, and two share an L3 and have pages that KSM merges.
guest() { launch taskset -c "$2" workload /tmp/ready vcpus=1 "${@:3}" -name "$1"; guests+=("$pid"); }
guests=()
echo never >/sys/kernel/mm/transparent_hugepage/enabled
echo 5000 >/sys/kernel/mm/ksm/pages_to_scan
guest drifting 0-15 -m 5G
guest near 8 small=4 -m 64
guest far 10 node3=80 -m 64
echo 1 >/sys/kernel/mm/ksm/run
wait_for grep -qv '^0$' /sys/kernel/mm/ksm/pages_sharing
echo 0 >/sys/kernel/mm/ksm/run
cure ksm
kill "${guests[@]}"

launch taskset -c 4 workload /tmp/ready small=1100 busy=1
check thp-off
finish

launch taskset -c 0-7 workload /tmp/ready node3=100 busy=1
check numa-balancing
finish

# A cgroup that wants more than its limit, and has no swap.
echo +memory >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/tight && echo 8M >/sys/fs/cgroup/tight/memory.high
sh -c 'echo 0 >/sys/fs/cgroup/tight/cgroup.procs && exec workload /tmp/never small=64' &
stalled=$!
wait_for grep -qE '^some avg10=[2-9][0-9]' /sys/fs/cgroup/tight/memory.pressure
check memory-stall
kill -KILL $stalled
