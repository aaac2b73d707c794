#!/usr/bin/env bash
# Saves and replays snapshots, records through hotplug, and records onto a disk that fills up.
# fixtures/format-1-emulated.etop is a hotplug.etop from here.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"
hostname emulated-milan
launch numactl --cpunodebind=0 --membind=3 workload /tmp/ready memory=100 busy=1 idle=2

for format in json text; do
    epyctop --snapshot --format $format -n 2 --pid "$pid" --save $format.etop >live.$format
    epyctop --replay $format.etop --snapshot --format $format >replayed.$format
done

epyctop record hotplug.etop --pid "$pid" &
recorder=$!
wait_for epyctop --replay hotplug.etop --at 5s >/dev/null 2>&1
set_online 5 0
wait_for epyctop --replay hotplug.etop --at 13s >/dev/null 2>&1
set_online 5 1
taskset -apc 12-15 "$pid" >/dev/null
sleep 5
kill -TERM $recorder
wait $recorder
chmod 644 hotplug.etop

mkdir /tmp/small
mount -t tmpfs -o size=24k tmpfs /tmp/small
epyctop record /tmp/small/full.etop -i 0.2 2>full.txt || echo "status $?" >>full.txt
cp /tmp/small/full.etop .

# An ordinary user replays another machine, and must not look at this one.
cp hotplug.etop /tmp/
as_nobody strace -f -e trace=%file epyctop --replay /tmp/hotplug.etop --snapshot 2>files.txt >by-user.txt
