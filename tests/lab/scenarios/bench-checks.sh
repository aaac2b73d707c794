#!/usr/bin/env bash
# The counters that bench compares with its own load.
# shellcheck source=tests/lab/scenarios/common.sh
source "${0%/*}/common.sh"

try checks epyctop bench bandwidth --size 1M --force --format json --cpus 3
