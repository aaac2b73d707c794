#!/usr/bin/env bash
# Loads CPUs 2 and 13, and reads them beside turbostat. With an argument, under that hard limit on descriptors.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"
limited=()
(($# == 0)) || limited=(prlimit "--nofile=$1:$1" setpriv --bounding-set=-sys_resource)

launch taskset -c 2 workload /tmp/ready busy=1
launch taskset -c 13 workload /tmp/ready busy=1

# The sockets' registers wrap every 41 and 27 seconds, and so within this one interval.
"${limited[@]}" epyctop --format json -i 42 -n 1 >wrap.json &
long=$!
turbostat --quiet --show CPU,Busy% -i 42 -n 1 >turbostat.txt
wait $long

"${limited[@]}" epyctop --format json >root.json
"${limited[@]}" epyctop --format json -n 1 --skip-cpus ccd:0 >skipped.json
as_nobody epyctop --format json -n 2 >user.json
as_nobody epyctop --clock rdpru 2>no-rdpru.txt || true
as_nobody epyctop --clock msr 2>forced.txt || echo "status $?" >>forced.txt
if (($#)); then
    "${limited[@]}" turbostat --quiet -i 0.1 -n 1 >/dev/null 2>&1 || echo "status $?" >turbostat-limited.txt
fi
open_screen "${limited[@]}" epyctop
see 'Machine .* 250 '
# The header has room for the source only on a wider screen.
tmux resize-window -x 120
see 'source: '
screen >live.txt
close_screen
