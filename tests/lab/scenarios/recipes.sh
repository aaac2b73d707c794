#!/usr/bin/env bash
# The recipes of docs/place-a-service.md, one to a line in a file, beside the workloads that they name.
# shellcheck source=tests/lab/scenarios/advice.sh
source "${0%/*}/advice.sh"
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_plm=isolated
# Open MPI finds no network if the loopback device has two addresses, as with-slurm gives it.
export OMPI_MCA_oob_tcp_if_include=lo
mkdir /tmp/reader && cd /tmp/reader
cat >solver <<'END'
#!/bin/sh
echo "$(sed -n 's/^Cpus_allowed_list:\s*//p' /proc/self/status) $OMP_NUM_THREADS"
END
chmod +x solver
start_unit postgresql@15-main CPUAffinity=0-3 -- memory=8 sysv=8
podman run -d --name redis --rootfs "$ROOTFS" sleep 1000 >/dev/null
srun --exclusive -n2 -c8 sleep 2000 2>/dev/null &
has_tasks() { [[ $(pgrep -cfx '(/usr)?(/bin/)?sleep 2000') == 2 ]]; }
wait_for has_tasks

number=0
while read -r command; do
    allocation=()
    if [[ $command == srun* ]]; then
        for rank in $(pgrep -fx '(/usr)?(/bin/)?sleep 2000'); do masks "$rank"; done >"$OUT/job.masks"
        scancel 4711
        allocation=(salloc --quiet --exclusive)
    fi
    try "$OUT/$((number++))" "${allocation[@]}" bash -c "$command" </dev/null
done <"$1"

masks "$(pgrep -fx 'sleep 1000')" >"$OUT/container.masks"
systemctl restart postgresql@15-main
masks "$(main_pid postgresql@15-main)" >"$OUT/unit.masks"
