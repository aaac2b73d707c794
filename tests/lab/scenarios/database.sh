#!/usr/bin/env bash
# Debian's PostgreSQL under systemd, with its buffers on node 3 and its backends on node 0.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"
echo 0 >/proc/sys/kernel/numa_balancing
unit=postgresql@15-main
as_postgres() { setpriv --reuid=postgres --regid=postgres --clear-groups env -C /tmp "$@"; }
pin_unit() { xargs -n 1 taskset -acp "$1" <"/sys/fs/cgroup/system.slice/system-postgresql.slice/$unit.service/cgroup.procs" >/dev/null; }
state() { { systemctl show -p AllowedCPUs -p DropInPaths $unit; masks "$(main_pid $unit)"; } >"$1"; }

# The guest's own files are in tmpfs, where they would count as shared memory, so the data goes to the host's disk.
install -d -o postgres -m 700 /job/data
as_postgres cp -r /var/lib/postgresql/15/main/. /job/data
printf '%s\n' "data_directory = '/job/data'" 'shared_buffers = 160MB' 'fsync = off' 'autovacuum = off' 'jit = off' 'ssl = off' \
    >/etc/postgresql/15/main/conf.d/lab.conf
mkdir -p /etc/systemd/system/$unit.service.d
printf '[Service]\nCPUAffinity=12-15\n' >/etc/systemd/system/$unit.service.d/start.conf
install -d -o postgres /run/postgresql
# The journal's 8 MiB in /run are shared memory too, on whichever node journald first ran.
shmem >others.shmem
systemctl start $unit postgresql
as_postgres pgbench -qi --fillfactor 10 --unlogged-tables -I dtGp postgres 2>/dev/null
as_postgres psql -qc "create extension pg_prewarm; select pg_prewarm('pgbench_accounts')" >/dev/null
pin_unit 0-3
state before.txt
try umbrella epyctop pin postgresql.service node:1
state after-umbrella.txt

taskset -c 0-3 setpriv --reuid=postgres --regid=postgres --clear-groups /usr/lib/postgresql/15/bin/pgbench -n -S -c 2 -T 500 postgres >pgbench.txt 2>&1 &
bench=$!
has_clients() { (($(pgrep -cf 'postgres.*local') == 2)); }
wait_for has_clients
sleep 2
epyctop --snapshot -n 2 -i 1.2 --format json >far.json
shmem >far.shmem
try check epyctop check -n 2 -i 1.2 --format json
epyctop record before.etop --duration 5s
try pin epyctop pin unit:$unit node:1 --migrate --shared --persist --format json
shmem >moved.shmem
epyctop record after.etop --duration 5s
try diff epyctop diff before.etop after.etop --format json
epyctop --snapshot -n 1 --commands --redact >redacted.txt
open_screen epyctop
see Machine
press 3
see "$unit"
close_screen
# pgbench takes this for the end of its time, and prints its report.
kill -ALRM $bench
wait $bench
systemctl restart $unit
state restarted.txt
try undo epyctop undo
state undone.txt
systemctl restart $unit
state undone-restarted.txt
systemctl stop $unit
