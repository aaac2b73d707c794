#!/usr/bin/env bash
# Skipped CPUs, the instructions event and the service unit. It needs --uncore, --systemd and --quirk irperf-off.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"
unit=$(realpath "${0%/*}/../../../assets/epyctop.service")

launch taskset -c 2 workload /tmp/ready busy=1
epyctop --format json -n 2 >event.json
finish

# CPU 8 is the one on which perf reads the second socket's energy.
tracing=/sys/kernel/tracing
mount -t tracefs tracefs $tracing
echo 'comm == "epyctop" || comm == "sampler"' >$tracing/events/csd/csd_queue_cpu/filter
for skipped in 8-11 none; do
    : >$tracing/trace
    echo 1 >$tracing/events/csd/csd_queue_cpu/enable
    taskset -c 0-3 epyctop --skip-cpus $skipped --format json -n 2 >$skipped.json
    echo 0 >$tracing/events/csd/csd_queue_cpu/enable
    cat $tracing/trace >$skipped-calls.txt
done
epyctop record --skip-cpus 8-11 -n 1000 own.etop &
wait_for test -s own.etop
masks $! >own-masks.txt
kill $!

echo +cpuset >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/isolated && echo 14-15 >/sys/fs/cgroup/isolated/cpuset.cpus
echo isolated >/sys/fs/cgroup/isolated/cpuset.cpus.partition
launch taskset -c 0 setpriv --reuid=65534 --regid=65534 --clear-groups workload /tmp/ready node3=100 busy=1
check partition

cp "$(command -v epyctop)" /usr/bin/
cp "$unit" /run/systemd/system/
printf '[Service]\nExecStartPre=/usr/bin/dd if=/proc/%s/pagemap of=/dev/null bs=8 count=1\n' "$pid" \
    >>/run/systemd/system/epyctop.service
systemctl daemon-reload
try unit systemctl start epyctop
wait_for scrape unit.metrics
