#!/usr/bin/env bash
# systemd-nspawn's containers: as a service, or from a shell.
# shellcheck source=tests/lab/scenarios/advice.sh
source "${0%/*}/advice.sh"
systemctl start dbus.socket dbus.service
busybox_root /var/lib/machines/box
mkdir -p /etc/systemd/nspawn
unit=systemd-nspawn@box.service
pid_of() { pgrep -fx 'sleep 1000'; }
restart() { systemctl restart "$unit"; }
# as_service [LINE]...: of its section [Exec].
as_service() {
    systemctl stop "$unit"
    rm -rf "/etc/systemd/system.control/$unit.d" "/etc/systemd/system/$unit.d"
    systemctl daemon-reload
    printf '%s\n' '[Network]' VirtualEthernet=no '[Exec]' Boot=no PrivateUsers=no KillSignal=SIGKILL LinkJournal=no \
        'Parameters=sleep 1000' "$@" >/etc/systemd/nspawn/box.nspawn
    systemctl start "$unit"
}
from_shell() {
    if has_pid box; then kill -KILL "$(pid_of box)" && { wait "$supervisor" || true; }; fi
    wait_for eval '! systemctl -q is-active machine-box.scope'
    systemd-nspawn -q --settings=no --console=passive -D /var/lib/machines/box "$@" &
    supervisor=$!
}

if [[ $1 == service ]]; then
    edit() { as_service "$(grep -oP 'CPUAffinity=\S+' <<<"$2")"; }

    as_service
    keep_pin service box container:box
    as_service CPUAffinity=0-1
    keep_pin affinity box container:box
    as_service
    systemctl set-property "$unit" CPUQuota=10%
    raise_quota service-quota box
fi

if [[ $1 == shell ]]; then
    # shellcheck disable=SC2046 # several flags
    edit() { from_shell $(flags_in "$2") sleep 1000; }
    from_shell sleep 1000
    keep_pin scope box container:box
    from_shell --cpu-affinity=0-1 sleep 1000
    keep_pin scope-affinity box container:box
    from_shell --property=CPUQuota=50% sleep 1000
    raise_quota scope-quota box
fi
