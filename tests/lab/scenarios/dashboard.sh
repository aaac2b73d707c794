#!/usr/bin/env bash
# Prometheus scrapes the server, and answers the queries in a file, one to a line.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"
mkdir /sys/fs/cgroup/batch
launch taskset -c 10 workload /tmp/ready busy=1
echo "$pid" >/sys/fs/cgroup/batch/cgroup.procs
epyctop serve --counters all --workloads &
echo 'scrape_configs: [{job_name: epyctop, scrape_interval: 3s, static_configs: [{targets: ["127.0.0.1:9755"]}]}]' >/tmp/prometheus.yml
GOMAXPROCS=1 prometheus --config.file=/tmp/prometheus.yml --storage.tsdb.path=/tmp/data --web.listen-address=127.0.0.1:9090 2>/dev/null &
ask() { busybox wget -qO- "http://127.0.0.1:9090/api/v1/query?query=$1" 2>/dev/null; }
has_rates() { ask 'count_over_time(epyctop_dram_bytes_total%5B1m%5D)%3E3' | grep -q socket; }
wait_for has_rates
while read -r query; do ask "$query" && echo; done <"$1" >answers.txt
