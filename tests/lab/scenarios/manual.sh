#!/usr/bin/env bash
# Runs the commands in a file, one to a line, beside a misplaced process 4121. Then it has systemd start the unit.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"
checkout=$(cd "${0%/*}/../../.." && pwd)
mkdir -p /tmp/reader /etc/bash_completion.d && cd /tmp/reader && ln -s "$checkout/fixtures" .
rm -f /tmp/ready
echo 4120 >/proc/sys/kernel/ns_last_pid
numactl --cpunodebind=0 --membind=1 workload /tmp/ready memory=20 idle=2 &
pid=$!
wait_for test -e /tmp/ready

number=0
while read -r command; do
    # Only a server is meant not to end.
    [[ $command == 'epyctop serve'* ]] && limit=5 || limit=60
    try "$OUT/$((number++))" timeout "$limit" bash -c "$command" </dev/null
done <"$1"
finish

# The rest of the system is not booted, so the unit must not wait for it.
install "$(command -v epyctop)" /usr/bin/
install -D -m 644 -t /etc/systemd/system "$checkout/assets/epyctop.service"
mkdir -p /etc/systemd/system/epyctop.service.d
printf '[Unit]\nDefaultDependencies=no\n' >/etc/systemd/system/epyctop.service.d/alone.conf
container=lab SYSTEMD_GENERATOR_PATH=/nonexistent unshare --pid --fork --mount-proc \
    /lib/systemd/systemd --system --unit=epyctop.service --log-target=null --show-status=no &
wait_for busybox wget -qO "$OUT/unit.metrics" http://127.0.0.1:9755/metrics 2>/dev/null
cp "/proc/$(pidof epyctop)/status" "$OUT/unit.status.txt"
