#!/usr/bin/env bash
# The events that epyctop opens on Zen 3, and those that perf takes from its own tables.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"
opened() { strace -f -X raw -e trace=perf_event_open -o "$1.strace" epyctop --snapshot -n 1 -i 0.2 --counters "$1" >/dev/null; }
opened basic
opened all
names=(l3_cache_accesses l3_misses xi_sys_fill_latency xi_ccx_sdp_req1 dram_channel_data_controller_{0..7}
       remote_outbound_data_controller_{0..3} ls_any_fills_from_sys.mem_io_{local,remote})
perf stat -vv -a "${names[@]/#/-e}" true 2>perf.txt
