#!/usr/bin/env bash
# balance on rome64, with two free services, a container and a pinned service. The argument is the package of numad.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"
dpkg-deb --fsys-tarfile "$1" | tar -C / -x --keep-directory-symlink
echo 0 >/proc/sys/kernel/numa_balancing
declare -A pids
all_masks() { for name in "${!pids[@]}"; do masks "${pids[$name]}" | sed "s/^[0-9]*/$name/"; done | sort -u >"$1.masks"; }
propose() { try "$1" epyctop balance --duration 2 --format json "${@:2}"; }
# Two want node 1, where the pinned service leaves one L3.
reset_pages() { migratepages "${pids[db]}" 0 1 && migratepages "${pids[web]}" 0 1 && migratepages "${pids[cache]}" 1 0; }

# numad looks only at processes of over 300 MB.
start_unit pinned CPUAffinity=32-55 -- memory=16 busy=1
pids[pinned]=$pid
rm /tmp/ready
podman run -d --name cache -v /usr:/usr:ro -v /lib:/lib:ro -v /lib64:/lib64:ro -v /tmp:/tmp --rootfs "$ROOTFS" \
    "$(command -v workload)" /tmp/ready memory=310 busy=1
wait_for test -e /tmp/ready
pids[cache]=$(podman inspect -f '{{.State.Pid}}' cache)
migratepages "${pids[cache]}" 1 0
start_unit db -- memory=310 busy=1
pids[db]=$pid
migratepages "$pid" 0 1
start_unit web -- memory=310 busy=1 late=8
pids[web]=$pid
reset_pages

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
epyctop record placed.etop -n 3
try undo epyctop undo --format json
all_masks undone

reset_pages
numad -i 5
sleep 90
numad -i 0
all_masks numad
propose numad
cp /var/log/numad.log .
for name in db web cache; do taskset -acp 0-63 "${pids[$name]}" >/dev/null; done
taskset -acp 32-55 "${pids[pinned]}" >/dev/null

open_screen epyctop
see 'Busy%'
press 2 b
see 'Shared L3s'
screen >proposal.screen
press y
see 'Placed 3 workloads'
all_masks live-view
press u
see Restored
close_screen
all_masks live-view-undone

try persist epyctop balance container:cache unit:db --duration 1 --persist --apply --yes
try manager bash -c "$(grep -oP '^container cache: .*run: \K.*' persist.out)"
systemctl restart db
pids[db]=$(main_pid db)
all_masks persisted
propose persisted
try persist-undo epyctop undo
systemctl show --value -p AllowedCPUs db >persist-undone.txt
podman rm -f cache
systemctl stop db pinned
unset 'pids[cache]' 'pids[db]' 'pids[pinned]'

# grow NAME UNIT: its late threads begin to spin.
grow() {
    all_masks "$1-before"
    kill -ALRM "${pids[$2]}"
    sleep 2
    check "$1"
    try "$1-fix" epyctop check --fix --yes -n 2 -i 1.2
    all_masks "$1-after"
    systemctl show --value -p AllowedCPUs "$2" >"$1.cpuset"
    systemctl stop "$2"
    unset "pids[$2]"
}
# Nine threads want more cores than a node has.
epyctop balance unit:web --duration 1 --apply --yes >web.txt
grow freed web
# Five threads outgrow the four CPUs of an L3 without its siblings.
start_unit api -- memory=16 busy=1 late=4
pids[api]=$pid
epyctop balance unit:api --cpus 0-63:2 --duration 1 --persist --apply --yes >api.txt
grow widened api
