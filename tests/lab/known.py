"""The values that zen_counters.c is built to give, and how closely a test demands them."""

SOCKET_WATTS = [100, 150]
HOT_WATTS = [500, 450]
CORE_WATTS = 2
IPC = 1.5

# The accuracy that docs/dev/benchmarks.md states.
MHZ_TOLERANCE = 0.01
IPC_TOLERANCE = 0.01
WATTS_TOLERANCE = 0.01
TRAFFIC_TOLERANCE = 0.02
MULTIPLEXED_TOLERANCE = 0.05
MOVED_SHARE = 0.99


def known_mhz(cpu: int) -> int:
    return 2000 + 10 * cpu
