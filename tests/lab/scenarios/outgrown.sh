#!/usr/bin/env bash
# On rome64, five threads outgrow the four CPUs that balance gave them: an L3 without its siblings.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"
start_unit api -- memory=16 busy=1 late=4
epyctop balance unit:api --cpus 0-63:2 --duration 1 --persist --apply --yes >api.txt
outgrow api
