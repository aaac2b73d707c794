#!/usr/bin/env bash
# trial over settings, a policy and variables, on a running unit with its pages, and each way in which it can end.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"
echo 0 >/proc/sys/kernel/numa_balancing
echo madvise >/sys/kernel/mm/transparent_hugepage/enabled
epyctop tune governor=powersave hugepages-2m=4 >/dev/null
epyctop undo --forget c1 >/dev/null

# What a run sees: its variable, its policy, its CPUs, and the two settings.
cat >/tmp/probe <<'END'
#!/bin/bash
echo "${OMP_NUM_THREADS:-none}" "$(awk 'NR == 1 { print $2 }' /proc/self/numa_maps)" "$(taskset -cp $$ | cut -d' ' -f6)" \
    "$(grep -oP '\[\K\w+' /sys/kernel/mm/transparent_hugepage/enabled)" "$(cat /sys/devices/system/cpu/cpu9/cpufreq/scaling_governor)" >>"$1"
echo "score ${OMP_NUM_THREADS:-1}"
END
chmod +x /tmp/probe
candidates=(current 'thp=never; env:OMP_NUM_THREADS=2' 'node:0-1; governor=performance; mem=interleave; env:OMP_NUM_THREADS=4')
try unasked epyctop trial "${candidates[@]}" -- /tmp/probe refused.txt </dev/null
for wrong in ksm=unmerge hugepages-2m=0 hugepages-2m=99999 thp=sometimes; do
    try "wrong-$wrong" epyctop trial current "$wrong" --yes -- /tmp/probe refused.txt
done
try pools epyctop trial hugepages-2m=16 hugepages-2m=8 -n 2 --settle 0 --yes --metric '\d+' --format json -- cat /proc/sys/vm/nr_hugepages
cat /proc/sys/vm/nr_hugepages >pool-after.txt
try settings epyctop trial "${candidates[@]}" -n 2 --settle 0 --yes --metric 'score (\d+)' --format json -- /tmp/probe runs.txt
/tmp/probe after.txt
bash -c "$(jq -r .adopt settings.out | sed 's/runs.txt/adopted.txt/')"
epyctop undo

# Half of its pages are on each of two nodes.
start_unit db AllowedCPUs=0-7 NUMAPolicy=default -- busy=1 memory=64
mapfile -t heap < <(awk '/anon=/ { split($0, a, "anon="); if (a[2] + 0 > 8000) print $1 }' "/proc/$pid/numa_maps")
taskset -acp 0-3 "$pid" >/dev/null
epyctop pin unit:db --migrate >/dev/null
python3 - "$pid" "${heap[0]}" <<'END'
import ctypes, sys
count, start = 8192, int(sys.argv[2], 16)
pages, nodes = (ctypes.c_ulong * count)(*range(start, start + count * 4096, 4096)), (ctypes.c_int * count)(*[1] * count)
assert ctypes.CDLL(None).syscall(279, int(sys.argv[1]), count, pages, nodes, (ctypes.c_int * count)(), 2) == 0
END
cat >/tmp/state <<END
#!/bin/bash
echo "\$(grep "^${heap[0]} " /proc/$pid/numa_maps | grep -oP 'N\d+=\d+' | xargs)" "\$(grep -hoP 'Cpus_allowed_list:\s*\K.*' /proc/$pid/task/*/status | sort -u)" \
    "\$(cat /sys/fs/cgroup/system.slice/db.service/cpuset.cpus)" "\$(grep -oP '\[\K\w+' /sys/kernel/mm/transparent_hugepage/enabled)"
END
chmod +x /tmp/state
/tmp/state >start.txt
try target epyctop trial current node:3 --target unit:db --migrate -n 2 --warmup 0 --settle 0 --format json -- bash -c '/tmp/state >>target.txt; sleep 1'
/tmp/state >end.txt
try balanced epyctop trial current balanced --target unit:db -n 1 --warmup 0 --settle 0 -- /tmp/state
/tmp/state >>end.txt

trial=(epyctop trial 'node:1; thp=never' current --target unit:db --yes --settle 0 -- bash -c)
try failing "${trial[@]}" '/tmp/state >>during.txt; false'
/tmp/state >>end.txt
wait_for_end='/tmp/state >>during.txt; touch /tmp/running; sleep 600'
for ending in C-c TERM hang-up KILL; do
    rm -f /tmp/running
    open_screen "echo \$\$ >/tmp/trial.pid; exec $(printf '%q ' "${trial[@]}" "$wait_for_end")"
    wait_for test -e /tmp/running
    case $ending in
        C-c) press C-c ;;
        hang-up) tmux kill-server ;;
        *) kill -$ending "$(cat /tmp/trial.pid)" ;;
    esac
    wait_for eval "! kill -0 $(cat /tmp/trial.pid) 2>/dev/null"
    [[ $ending != KILL ]] || try undo epyctop undo
    /tmp/state >>end.txt
    wait_for eval '! tmux has-session 2>/dev/null'
done
epyctop undo --list --format json >left.json
verdict >verdict.txt

open_screen "epyctop trial current thp=never -n 1 -- true; sleep 600"
see 'Start the trial'
screen >question.txt
press n Enter
see 'nothing was run'
