#!/usr/bin/env bash
# The history's unit, from the package that the argument names: a load, changes, hotplug, a kill and a full disk.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"
history=/var/lib/epyctop/history
samples() { epyctop --since 1h --format json 2>/dev/null | jq -r .intervals; }
has_samples() { (($(samples) + 0 >= $1)) 2>/dev/null; }
wait_samples() { wait_for has_samples $(($(samples) + $1)); }
logged() { journalctl -u epyctop-history | grep -q "$1"; }

dpkg-deb --fsys-tarfile "$1" | tar -C / --keep-directory-symlink -x ./usr/bin ./usr/lib/systemd
# A small file system of its own, which the test can fill.
mkdir -p /var/lib/epyctop
mount -t tmpfs -o size=64m,mode=700 none /var/lib/epyctop
systemctl daemon-reload
try before epyctop --at 1m
for name in idle{1..3}; do start_unit "$name" --; done
systemctl enable --now epyctop-history
wait_samples 1
try second epyctop record --keep 30d
try other-user as_nobody env EPYCTOP_HISTORY_DIR=$history epyctop --at now

start_unit nightly AllowedCPUs=4-5 CPUQuota=50% -- busy=2 memory=16
wait_samples 15
date --iso-8601=seconds >loaded.time
# The settings are read every few seconds.
epyctop tune thp=never >/dev/null
sleep 6
wait_samples 2
epyctop undo >/dev/null
systemctl set-property --runtime nightly AllowedCPUs=4 CPUQuota=
wait_samples 4
systemctl stop nightly
sleep 6
wait_samples 2
set_online 9 0
# An idle service is read again within 24 s.
sleep 24
wait_samples 2
systemctl kill --signal KILL epyctop-history
wait_samples 3

fallocate -l $(($(df --output=avail -B1 $history | tail -1) - (2 << 20))) /var/lib/epyctop/filler
wait_for logged 'history pauses'
df --output=avail -B1 $history | tail -1 >paused.free
sleep 11
df --output=avail -B1 $history | tail -1 >>paused.free
rm /var/lib/epyctop/filler
wait_for logged 'history goes on$'
wait_samples 2
systemctl restart epyctop-history
wait_samples 2

try story epyctop check --since 1h --format json
try story-text epyctop check --since 1h
epyctop --at "$(cat loaded.time)" --format json >loaded.json
epyctop export --since 1h --per machine >rows.csv
stat -c '%a %U' $history $history/* | sort -u >modes.txt
systemctl stop epyctop-history
systemctl show -p Result -p NRestarts epyctop-history >unit.txt
cp -r $history history
chmod -R a+rX history
