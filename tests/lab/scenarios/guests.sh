#!/usr/bin/env bash
# Two QEMU guests, the disk's interrupts, and each node's memory. It needs the shape cxl16.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"

# guest NAME CPUS: starts one with two vCPUs that may run there. Sets $pid.
guest() {
    taskset -c "$2" qemu-system-x86_64 -accel tcg,thread=multi,tb-size=8 -smp 2,threads=2 -m 64 -S -display none \
        -name "guest=$1,debug-threads=on" -nodefaults -daemonize -pidfile /tmp/guest.pid
    pid=$(cat /tmp/guest.pid) && rm /tmp/guest.pid
}

has_a_frame() { [[ $(stat -c %s "$1" 2>/dev/null) -gt 100 ]]; }

echo 8 >/sys/devices/system/node/node1/hugepages/hugepages-2048kB/nr_hugepages
launch workload /tmp/ready node0=40 node2=120
epyctop --format json -i 0.1 -n 1 >memory.json
numactl --hardware >numactl.txt
numastat -m >numastat.txt
open_screen epyctop
press 4
see 'Node 2 +workload'
screen >memory.txt
close_screen
finish

# Node 2 is given work that it cannot take, between two readings of the counters.
echo 440 >/sys/devices/system/node/node2/hugepages/hugepages-2048kB/nr_hugepages
numastat >before.txt
epyctop record spill.etop -i 1 &
recorder=$!
wait_for has_a_frame spill.etop
launch numactl --preferred=2 workload /tmp/ready small=150
sleep 2
kill $recorder && wait $recorder
numastat >after.txt
finish

guest web 2,3
web=$pid
guest 'db,,1' 3
masks "$pid" >db.txt
try shared epyctop check --format json -n 1 -i 2
epyctop --format json -i 0.1 -n 1 >vms.json
numastat -p "$pid" >db-numastat.txt
epyctop plan vm --vcpus 4 --memory 256M --count 2 >plan.xml 2>plan.err

dd if=/dev/vda of=/dev/null bs=4k count=8 iflag=direct status=none
config=$(irq_of config)
cat "/proc/irq/$config/smp_affinity_list" >config-before.txt
open_screen epyctop
press 5
see 'Shares core 1 with web'
screen >vms.txt
press Enter j j p / 12 Enter y
see 'Pinned qemu'
masks "$pid" >db-pinned.txt

press 6
see 'vda'
select_device vda
press Enter j
see "─ IRQ $config "
screen >irqs.txt
press p / 9 Enter y
see 'Moved IRQ'
cat "/proc/irq/$config/smp_affinity_list" >config-moved.txt
press u
see 'Restored IRQ'
cat "/proc/irq/$config/smp_affinity_list" >config-restored.txt
press j p
see 'This interrupt cannot be moved'
screen >managed.txt
close_screen
kill "$pid" "$web"
