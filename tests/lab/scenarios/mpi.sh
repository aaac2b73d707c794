#!/usr/bin/env bash
# Open MPI's ranks on one L3, and then on one L3 each.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"
echo 0 >/proc/sys/kernel/numa_balancing
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_plm=isolated
hostname lab
ranks_are_ready() { [[ -e /tmp/rank0 && -e /tmp/rank1 ]]; }
# start_job OPTION...: two ranks.
start_job() {
    rm -f /tmp/rank?
    # shellcheck disable=SC2016
    mpirun -np 2 "$@" sh -c 'exec workload /tmp/rank$OMPI_COMM_WORLD_RANK busy=1 memory=24' &
    pid=$!
    wait_for ranks_are_ready
}
snapshot() { epyctop --snapshot -n 2 -i 1.2 --format json >"$1.json"; }

start_job --map-by core --bind-to l3cache
snapshot overlap
cure rank-overlap
snapshot dealt
finish

start_job --map-by l3cache --bind-to l3cache
check apart
finish

start_job --bind-to none epyctop run socket:1 --per ccx --
snapshot wrapped
finish
