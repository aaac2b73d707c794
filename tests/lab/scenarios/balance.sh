#!/usr/bin/env bash
# balance on cxl16, with two free services, a container and a pinned service. The argument is the package of numad.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"
dpkg-deb --fsys-tarfile "$1" | tar -C / -x --keep-directory-symlink
echo 0 >/proc/sys/kernel/numa_balancing
declare -A pids
all_masks() { for name in "${!pids[@]}"; do masks "${pids[$name]}" | sed "s/^[0-9]*/$name/"; done | sort -u >"$1.masks"; }
propose() { try "$1" epyctop balance --duration 2 --format json "${@:2}"; }
# Two want node 1, where the pinned service leaves one L3.
reset_pages() { migratepages "${pids[db]}" 0 1 && migratepages "${pids[web]}" 0 1 && migratepages "${pids[cache]}" 1 0; }
# Beside several spinning threads, the emulator is so slow that calls to systemd time out.
pause() { kill -STOP "${pids[@]}"; }
resume() { kill -CONT "${pids[@]}"; }

# numad looks only at processes of over 300 MB.
start_unit pinned CPUAffinity=12-15 -- memory=16 busy=1
pids[pinned]=$pid
pause
rm /tmp/ready
podman run -d --name cache -v /usr:/usr:ro -v /lib:/lib:ro -v /lib64:/lib64:ro -v /tmp:/tmp --rootfs "$ROOTFS" \
    "$(command -v workload)" /tmp/ready memory=310 busy=1
wait_for test -e /tmp/ready
pids[cache]=$(podman inspect -f '{{.State.Pid}}' cache)
pause
migratepages "${pids[cache]}" 1 0
start_unit db -- memory=310 busy=1
pids[db]=$pid
pause
migratepages "$pid" 0 1
start_unit web -- memory=310 busy=1 late=5
pids[web]=$pid
pause
reset_pages
resume

all_masks start
check before
try proposal epyctop balance --duration 2
try unnamed epyctop balance --duration 1 --apply --yes
all_masks proposed
try applied bash -c "$(grep -oP 'To apply: \K.*' proposal.out) --yes --format json"
all_masks applied
epyctop --snapshot --format json -n 1 >applied.json
check after
propose again
# In a short interval, the emulated recorder would be a busy workload itself.
epyctop record placed.etop -n 1 -i 10
try undo epyctop undo --format json
all_masks undone

pause
reset_pages
resume
# numad moves nothing in the first five minutes after a boot.
unshare --time --monotonic 1000 --fork numad -i 5
sleep 40
numad -i 0
all_masks numad
propose numad
cp /var/log/numad.log .
for name in db web cache; do taskset -acp 0-15 "${pids[$name]}" >/dev/null; done
taskset -acp 12-15 "${pids[pinned]}" >/dev/null

open_screen epyctop
see 'Busy%'
press 2 b
# Polling the screen during the watch would make this script a busy workload, for which the host has no room.
sleep 15
see 'Shared L3s'
screen >proposal.screen
press y
see 'Placed 3 workloads'
all_masks live-view
press u
see Restored
close_screen
all_masks live-view-undone

kill -STOP "${pids[web]}" "${pids[pinned]}"
try persist epyctop balance container:cache unit:db --duration 1 --persist --apply --yes
try manager bash -c "$(grep -oP '^container cache: .*run: \K.*' persist.out)"
systemctl restart db
pids[db]=$(main_pid db)
all_masks persisted
propose persisted
pause
try persist-undo epyctop undo
systemctl show --value -p AllowedCPUs db >persist-undone.txt
podman rm -f -t 0 cache
systemctl stop db pinned
unset 'pids[cache]' 'pids[db]' 'pids[pinned]'

# Six threads want more cores than a node has.
resume
epyctop balance unit:web --duration 1 --apply --yes >web.txt
outgrow web
