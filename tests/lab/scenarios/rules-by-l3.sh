#!/usr/bin/env bash
# Makes the rules fire that need a node with several L3s and an old kernel: the shape cxl16 under Linux 5.10.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"

launch taskset -c 8 workload /tmp/ready vcpus=1 -name one -m 64
launch taskset -c 10 workload /tmp/ready vcpus=1 -name other -m 64
launch taskset -c 9 workload /tmp/ready busy=1
# As in a guest that was not given the flag.
sed 's/ topoext//' /proc/cpuinfo >/tmp/cpuinfo
mount --bind /tmp/cpuinfo /proc/cpuinfo
taskset -pc 0-3 $$ >/dev/null
check all
