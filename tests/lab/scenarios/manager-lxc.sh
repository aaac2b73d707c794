#!/usr/bin/env bash
# LXC's containers, with and without limits in their configuration, in the usual folder and in another.
# shellcheck source=tests/lab/scenarios/advice.sh
source "${0%/*}/advice.sh"
busybox_root /tmp/rootfs
# create STORE [LINE]...
create() {
    store=$1
    mkdir -p "$store/web"
    printf '%s\n' 'lxc.rootfs.path = /tmp/rootfs' 'lxc.net.0.type = empty' 'lxc.init.cmd = /bin/sleep 1000' \
        'lxc.apparmor.profile = unconfined' "${@:2}" >"$store/web/config"
    lxc-start -P "$store" -n web -l warn -o /dev/stderr
}
stop() { lxc-stop -P "$store" -n web --kill; }
pid_of() { pgrep -fx '/bin/sleep 1000'; }
restart() { stop && lxc-start -P "$store" -n web; }
edit() {
    [[ $2 =~ ,\ set\ (.*)\ in\ ([^ ]*/config) ]]
    echo "${BASH_REMATCH[1]// and /$'\n'}" >>"${BASH_REMATCH[2]}"
    restart
}

create /var/lib/lxc
keep_pin plain web
stop
create /srv/lxc 'lxc.cgroup2.cpuset.cpus = 0-1' 'lxc.cgroup2.cpuset.mems = 0'
keep_pin bound web container:web
stop
create /var/lib/lxc 'lxc.cgroup2.cpu.max = 5000 50000'
raise_quota quota web
stop
