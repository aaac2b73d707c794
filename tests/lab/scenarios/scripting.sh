#!/usr/bin/env bash
# pin, cpus and run as a script uses them, and sampled placement. It needs the shape cxl16.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"

launch workload /tmp/ready churn=4
try churn epyctop pin "$pid" ccd:2
sleep 1
masks "$pid" >churned.txt
try cpuless epyctop pin "$pid" node:2 --migrate
finish

launch taskset -c 0 workload /tmp/ready busy=3 idle=1
tids=(/proc/"$pid"/task/*)
taskset -pc 5,9 "${tids[4]##*/}" >/dev/null
masks "$pid" >before.txt
try crowded epyctop pin "$pid" 3 --dry-run --format json
try spread epyctop pin "$pid" socket:1 --spread
masks "$pid" >spread.txt
try undo epyctop pin "$pid" --undo
masks "$pid" >restored.txt

# Another process gets the pid of one that was pinned.
epyctop pin "$pid" 7 >/dev/null
finish
echo $((pid - 1)) >/proc/sys/kernel/ns_last_pid
pinned=$pid
sleep 1000 &
pid=$!
((pid == pinned))
try reused epyctop pin "$pid" --undo
masks "$pid" >heir.txt
finish
try init epyctop pin 1 0
try kthread epyctop pin "$(pgrep -x ksoftirqd/3)" 0 --force

OMP_PLACES=$(epyctop cpus all --per ccx --format omp) OMP_PROC_BIND=spread OMP_NUM_THREADS=4 openmp >openmp.txt
epyctop cpus dev:vda >disk.txt
epyctop run ccd:2 --no-smt --mem-policy bind -- numactl --show >run-bind.txt
epyctop run all --mem-policy interleave -- numactl --show >run-interleave.txt

for shape in untouched scattered; do
    options=(node0=200 node1=70 node2=30 reserve=1024)
    [[ $shape == untouched ]] || options+=(scatter=60)
    launch numactl --preferred=1 workload /tmp/ready "${options[@]}"
    for method in sampled exact; do
        epyctop --format json -i 0.1 -n 1 --pid "$pid" --placement $method >"$shape-$method.json"
    done
    if [[ $shape == untouched ]]; then
        open_screen epyctop --pid "$pid" --placement sampled
        see '~[0-9]+% local'
        press x
        see ' [0-9]+% local'
        close_screen
    fi
    finish
done
