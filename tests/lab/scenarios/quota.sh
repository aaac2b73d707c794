#!/usr/bin/env bash
# A busy and an idle cgroup with a CPU quota, under v2 or v1. Then a cgroup that is created again and again.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"
echo 0 >/proc/sys/kernel/numa_balancing
if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
    echo +cpu +memory >/sys/fs/cgroup/cgroup.subtree_control
    roots=(/sys/fs/cgroup)
    limit() { echo '20000 100000' >"/sys/fs/cgroup/$1/cpu.max"; }
else
    roots=(/sys/fs/cgroup/{cpu,memory})
    limit() { echo 20000 >"/sys/fs/cgroup/cpu/$1/cpu.cfs_quota_us"; }
fi
# inside NAME COMMAND...: becomes the command, in a new cgroup.
inside() {
    for root in "${roots[@]}"; do mkdir "$root/$1" && echo 0 >"$root/$1/cgroup.procs"; done
    exec "${@:2}"
}

launch inside resting workload /tmp/ready idle=2
limit resting
launch inside limited numactl --membind=2 workload /tmp/ready busy=2 memory=32 anon=32
limit limited
epyctop --snapshot -n 2 -i 1.5 --format json >limited.json
epyctop serve --workloads &
wait_for scrape metrics.txt
kill $!
cure cgroup-throttled
finish

# Each new cgroup has used more CPU time than the one before, and then sleeps.
epyctop record -i 1 again.etop 2>/dev/null &
recorder=$!
for rounds in 2000 8000 20000; do
    kill -STOP $recorder
    launch inside again bash -c "for ((n = 0; n < $rounds; n++)); do :; done; exec workload /tmp/ready"
    kill -CONT $recorder
    sleep 3
    finish
    rmdir "${roots[@]/%//again}"
done
kill $recorder
wait $recorder || true
