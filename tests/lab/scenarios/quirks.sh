#!/usr/bin/env bash
# Reads a loaded CPU in every way, under the quirks that are named as arguments. CPU 2 is the loaded one.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"
quirks=" $* "
launch taskset -c 2 workload /tmp/ready busy=1
wrap_in() { [[ $quirks != *' irperf-wrap '* ]] || echo "$1" >/sys/module/zen_counters/parameters/irperf_wrap; }

# perf loses a socket's energy when it is left unread for 65 s.
if [[ $quirks == *' hot '* ]]; then
    epyctop stat --quiet --show Package,PkgWatt --cpu package -o long.txt sleep 80 &
    epyctop --format json -i 80 -n 1 >long.json &
fi

for clock in perf msr; do
    wrap_in 4
    epyctop --clock $clock --format json -i 2 -n 3 >$clock.json
done
as_nobody epyctop --format json -i 2 -n 1 >user.json

epyctop serve 2>/dev/null &
server=$!
wait_for scrape before.metrics
open_screen epyctop
see 'Machine .* (250|950)'
# Arming the wrap moves the register, so it must not happen between the two scrapes.
wrap_in 3
sleep 0.5
scrape before.metrics
for frame in 1 2 3 4; do sleep 1 && screen >frame-$frame.txt; done
scrape after.metrics
close_screen
kill $server
finish
wait
