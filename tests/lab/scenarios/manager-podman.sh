#!/usr/bin/env bash
# Podman's containers, started in each way that sets CPUs or a quota. With "short", only the first two.
# shellcheck source=tests/lab/scenarios/advice.sh
source "${0%/*}/advice.sh"
sed -i 's|^graphroot.*|graphroot = "/var/lib/containers/big-disk"|' /etc/containers/storage.conf
start() { podman run -d --replace --name "$1" "${@:2}" --rootfs "$ROOTFS" sleep 1000 >/dev/null; }
pid_of() { pgrep -fx 'sleep 1000'; }
restart() { podman restart "$1" >/dev/null; }
# shellcheck disable=SC2046 # several flags
edit() { start "$1" $(flags_in "$2"); }

start web --cpuset-cpus 0-1 --cpuset-mems 0
keep_pin bound web container:web
start web --cpus 0.1
raise_quota cpus web
[[ ${1-} == short ]] && exit

start web --cpu-period 50000 --cpu-quota 5000
raise_quota period web
start web
keep_pin plain web
# The reason for the edit.
start web
bash plain.command
restart web
look web >forgotten
podman rm -f web

# As Quadlet starts it.
as_service() {
    printf '%s\n' '[Service]' Delegate=yes KillMode=mixed KillSignal=SIGKILL 'ExecStopPost=-/usr/bin/podman rm -f web' \
        "ExecStart=/usr/bin/podman run --replace --rm --name $* --cgroups=split --rootfs $ROOTFS sleep 1000" >/etc/systemd/system/web.service
    systemctl daemon-reload
    systemctl restart web
}
# shellcheck disable=SC2046 # several flags
edit() { as_service "$1" $(flags_in "$2"); }
as_service web
keep_pin service web container:web
as_service web --cpus 0.1
raise_quota service-quota web
