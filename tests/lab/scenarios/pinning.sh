#!/usr/bin/env bash
# Re-pins from the screen: a process far from its memory, one in a cpuset, and one that keeps starting threads.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"

echo 8 >/sys/devices/system/node/node3/hugepages/hugepages-2048kB/nr_hugepages
launch numactl --cpunodebind=0 --membind=3 workload /tmp/ready memory=200 huge=16 busy=2 idle=2
tids=(/proc/"$pid"/task/*)
taskset -pc 1-2 "${tids[3]##*/}" >/dev/null
epyctop --format json -n 2 --pid "$pid" >remote.json
numastat -p "$pid" >numastat.txt
masks "$pid" >before.txt

open_screen epyctop --pid "$pid"
see '[^0-9][0-3]% local'
set_online 1 0
see '15 of 16 CPUs'
press p / ccd:3 Enter
see 'New +12-15'
masks "$pid" >previewed.txt
press y
see 'Pinned workload.* 5 threads on CPU 12-15'
masks "$pid" >pinned.txt
see '(9[7-9]|100)% local'
set_online 1 1
set_online 13 0
set_online 13 1
kill -USR1 "$pid"
see '6 threads .*local'
press u
see Restored
masks "$pid" >restored.txt
close_screen
finish

echo +cpuset >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/db.service
echo 4-13 >/sys/fs/cgroup/db.service/cpuset.cpus
launch workload /tmp/ready idle=1
echo "$pid" >/sys/fs/cgroup/db.service/cgroup.procs
open_screen epyctop --pid "$pid"
see 'confined to CPU 4-13 by AllowedCPUs= +Cgroup /db.service'
press p / ccd:3 Enter
see 'CPU 14-15 will be left out'
press y
see 'What the kernel did'
screen >narrowed.txt
press u
see Restored
echo 0-15 >/sys/fs/cgroup/db.service/cpuset.cpus
masks "$pid" >widened.txt
echo 4-13 >/sys/fs/cgroup/db.service/cpuset.cpus
press p / ccd:0 Enter y
see 'What the kernel did'
screen >refused.txt
close_screen

open_screen setpriv --reuid=65534 --regid=65534 --clear-groups epyctop --pid "$pid"
see 'numa_maps is denied'
press p / 4 Enter y
see 'What the kernel did'
screen >denied.txt
close_screen
finish

launch workload /tmp/ready churn=3
open_screen epyctop --pid "$pid"
see 'local'
press p / node:2 Enter y
see 'Pinned workload'
sleep 1
masks "$pid" >churned.txt
close_screen
