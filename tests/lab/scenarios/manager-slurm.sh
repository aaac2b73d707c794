#!/usr/bin/env bash
# Steps of Slurm, started in several ways, and started again with the options that a pin has printed.
# shellcheck source=tests/lab/scenarios/advice.sh
source "${0%/*}/advice.sh"
cat >/tmp/show <<'END'
#!/bin/sh
echo "$SLURM_PROCID $(sed -n 's/^Cpus_allowed_list:\s*//p' /proc/self/status)"
END
chmod +x /tmp/show
has_tasks() { [[ $(pgrep -cfx '(/usr)?(/bin/)?sleep 1000') == "$1" ]]; }
# step CASE TASKS SELECTOR ALLOCATION OPTIONS
step() {
    local allocation options printed job
    read -ra allocation <<<"$4"
    read -ra options <<<"$5"
    "${allocation[@]}" srun -n "$2" "${options[@]}" sleep 1000 2>/dev/null &
    wait_for has_tasks "$2"
    job=$(squeue --noheader --states=running --format %i)
    pin_advice "$1" "job:$job" "$3" --per ccx
    [[ $1 != direct ]] || try preview epyctop pin "job:$job" "$3" --dry-run
    scancel "$job"
    wait $! || true
    read -ra printed <"$1.command"
    # The advice names the options that --whole excludes.
    [[ ${printed[1]} == --whole ]] && options=()
    try "$1" "${allocation[@]}" "${printed[0]}" -n "$2" "${options[@]}" "${printed[@]:1}" /tmp/show
}

step direct 2 socket:0 '' '--exclusive -c1'
step allocated 2 socket:1 'salloc --quiet --exclusive' '--cpu-bind=cores'
step uneven 3 ccx:1-3 'salloc --quiet --exclusive' '--exact'
step part 2 all '' '-c4'

try shared srun -n4 --exclusive --cpu-bind=none epyctop run self --per ccx -- /tmp/show
try cured srun -n4 --exclusive --cpu-bind=none "$(grep -om1 -- '--cpus-per-task=.*' shared.err)" epyctop run self --per ccx -- /tmp/show
