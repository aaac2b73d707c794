#!/usr/bin/env bash
# Shared memory of each kind in a unit, and lasting pins of units.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"
echo 0 >/proc/sys/kernel/numa_balancing
state() { { systemctl show -p AllowedCPUs -p AllowedMemoryNodes -p CPUAffinity -p DropInPaths "$1"; masks "$(main_pid "$1")"; } >"$2"; }
free_huge_pages() { cat /sys/devices/system/node/node*/hugepages/hugepages-2048kB/free_hugepages; }

start_unit orphan CPUAffinity=12-15 -- anon=128
taskset -acp 0-3 "$pid" >/dev/null
epyctop --snapshot --pid "$pid" --format json >orphan.json
try unshared epyctop pin orphan node:0 --migrate --format json
try orphan epyctop pin orphan node:0 --migrate --shared --format json
epyctop --snapshot --pid "$pid" --format json >orphan-moved.json
verdict >orphan-verdict.txt
systemctl stop orphan

for node in 0 3; do echo 24 >/sys/devices/system/node/node$node/hugepages/hugepages-2048kB/nr_hugepages; done
start_unit kinds CPUAffinity=12-15 -- anon=16 sysv=16 posix=16 memfd=16 hugetlbfs=16 holes=16
strace -fo watching.strace -e trace=mmap,shmat epyctop --snapshot --pid "$pid" --format json >kinds.json
shmem >kinds.shmem
try kinds epyctop pin unit:kinds node:0 --migrate --shared --format json
shmem >kinds-moved.shmem
free_huge_pages >kinds-moved.huge
verdict >kinds-verdict.txt
systemctl stop kinds

# A CPUAffinity outside the new CPUs would keep it from starting.
start_unit bound CPUAffinity=0-1 AllowedCPUs=0-3 AllowedMemoryNodes=0 -- memory=16 idle=1
state bound before.txt
try dry epyctop pin unit:bound node:2 --persist --dry-run
state bound after-dry.txt
try bound epyctop pin unit:bound node:2 --persist --bind-memory --migrate
systemctl daemon-reload
systemctl restart bound
state bound restarted.txt
# As after a reboot: there is another boot id, and /run is empty.
cat /proc/sys/kernel/random/uuid >/tmp/boot_id
mount --bind /tmp/boot_id /proc/sys/kernel/random/boot_id
rm -rf /run/epyctop*
try undo epyctop undo --format json
systemctl restart bound
state bound undone.txt

for target in 1 unit:init.scope cgroup:/ unit:-.slice name:kthreadd; do try "refused-${target//\//}" epyctop pin "$target" 3; done
masks 1 >init.txt
