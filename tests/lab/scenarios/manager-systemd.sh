#!/usr/bin/env bash
# Units of the system, those of a user before and after the cpuset controller is delegated, or a rootless Podman.
# shellcheck source=tests/lab/scenarios/advice.sh
source "${0%/*}/advice.sh"
systemctl start dbus.socket dbus.service
pid_of() { pgrep -fx '(/bin/)?sleep 1000'; }
# define [SETTING]...
define() {
    "${systemctl[@]}" stop db 2>/dev/null || true
    rm -rf "$units"{,.control}/db.service.d
    printf '%s\n' '[Service]' 'ExecStart=/bin/sleep 1000' "$@" >"$units/db.service"
    "${systemctl[@]}" daemon-reload
    "${systemctl[@]}" start db
}
restart() { "${systemctl[@]}" daemon-reload && "${systemctl[@]}" restart db; }
property_in() { grep -oP '(CPUAffinity|AllowedCPUs)=[\d-]+' <<<"$1"; }

if [[ $1 == system ]]; then
    systemctl=(systemctl) units=/etc/systemd/system
    define
    keep_pin plain db
    define CPUAffinity=0-1 AllowedCPUs=0-3 AllowedMemoryNodes=0
    keep_pin bound db
    define CPUQuota=10%
    raise_quota quota db
    systemctl stop db
    edit() { systemctl stop once && systemd-run -q -u once -p "$(property_in "$2")" /bin/sleep 1000; }
    systemd-run -q -u once /bin/sleep 1000
    keep_pin transient once unit:once
    systemctl stop once
    exit
fi

useradd --create-home --uid 4321 alice
as_alice=(runuser -u alice -- env -C / XDG_RUNTIME_DIR=/run/user/4321)
systemctl=("${as_alice[@]}" systemctl --user) units=/home/alice/.config/systemd/user
"${as_alice[@]}" mkdir -p "$units"
rm -f /run/nologin
delegate() {
    mkdir -p /etc/systemd/system/user@.service.d
    printf '%s\n' '[Service]' Delegate=cpuset >/etc/systemd/system/user@.service.d/cpuset.conf
    systemctl daemon-reload
    systemctl restart user@4321
}
systemctl start systemd-logind

if [[ $1 == user ]]; then
    edit() { define "$(property_in "$2")"; }
    systemctl start user@4321
    define
    keep_pin user db
    define CPUQuota=10%
    raise_quota user-quota db
    delegate
    define
    keep_pin delegated db
    define AllowedCPUs=0-1
    keep_pin delegated-bound db
else
    delegate
    rm /etc/containers/storage.conf
    "${as_alice[@]}" cp -a "$ROOTFS" /home/alice/rootfs
    start() { "${as_alice[@]}" podman run -d --replace --name web "$@" --rootfs /home/alice/rootfs sleep 1000 >/dev/null; }
    # shellcheck disable=SC2046 # several flags
    edit() { start $(flags_in "$2"); }
    start --cpus 0.5
    raise_quota rootless-quota web
    keep_pin rootless web
fi
