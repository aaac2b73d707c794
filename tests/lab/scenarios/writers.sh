#!/usr/bin/env bash
# Other programs that write the same settings. The arguments are the packages of numad and ksmtuned.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"
for package; do dpkg-deb --fsys-tarfile "$package" | tar -C / -x --keep-directory-symlink; done
remedy() { jq -r '.findings[0].remedy' "$1.out"; }

try free epyctop tune deepest-idle --format json
launch bash -c 'exec 3>/dev/cpu_dma_latency && echo 0x46 >&3 && exec workload /tmp/ready'
echo "$pid" >holder.pid
try held epyctop tune
try held-change epyctop tune deepest-idle=C2 --dry-run --format json
try held-check epyctop check --only idle-polling -n 1 --format json
try held-remedy bash -c "$(remedy held-check)"
epyctop --snapshot --redact -n 1 >redacted.txt
finish

launch taskset -c 4-5 workload /tmp/ready vcpus=1 memory=8 -name web
numad -d
epyctop pin "$pid" node:1 --dry-run --format json >numad.json
echo "$pid" >numad.pid
try numad bash -c "$(jq -r '.warnings[] | select(.id == "numad") | .message' numad.json | sed 's/.*run: //')"
wait_for grep -q exclusion /var/log/numad.log
cp /var/log/numad.log .
numad -i 0

systemctl daemon-reload
systemctl enable --now ksmtuned
try ksm-change epyctop tune ksm=off --dry-run --format json
# The emulator's KSM is too slow to wait for.
echo 7000 >/tmp/sharing
mount --bind /tmp/sharing /sys/kernel/mm/ksm/pages_sharing
try ksm epyctop check --only ksm -n 2 -i 1.2 --format json
try ksm-remedy bash -c "$(remedy ksm)"
{ systemctl is-active ksmtuned || true; cat /sys/kernel/mm/ksm/run; } >ksm.after
