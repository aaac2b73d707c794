#!/usr/bin/env bash
# A tune --persist, a check --fix and a pin --persist, each with its undo. It needs --systemd.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"
thp=/sys/kernel/mm/transparent_hugepage/enabled
state() {
    {
        systemctl show -p AllowedCPUs -p CPUAffinity -p CPUQuotaPerSecUSec -p DropInPaths web
        echo "THP=$(<$thp)"
        echo "Files=$(find /etc/tmpfiles.d /etc/systemd -name '*epyctop*' -printf '%f ')"
        echo "Masks=$(masks "$(main_pid web)" | cut -d ' ' -f 2 | sort -u | xargs)"
    } >"$1.state"
}
fix() { try "$1" epyctop check -n 2 -i 1.2 --fix --yes --format json "${@:2}"; }
echo 0 >/proc/sys/kernel/numa_balancing
echo always >$thp
start_unit web CPUAffinity=0-1 CPUQuota=80% -- memory=80 busy=2
migratepages "$pid" 0-2 3
state start

try tune epyctop tune thp=never --persist
state tune
echo always >$thp
systemd-tmpfiles --create /etc/tmpfiles.d/epyctop.conf
state not-at-boot
try boot systemd-tmpfiles --create --boot /etc/tmpfiles.d/epyctop.conf
state boot

fix safe
state safe
fix named unit:web --only cgroup-throttled
state named

try pin epyctop pin unit:web node:1 --persist --migrate
cp -r /var/lib/epyctop/changes log
systemctl daemon-reload
systemctl restart web
state restarted
try list epyctop undo --list --format json

try tune-undo epyctop undo c1
try pin-undo epyctop undo unit:web
state unpinned
try fix-undo epyctop undo
try lapsed epyctop undo
state end
