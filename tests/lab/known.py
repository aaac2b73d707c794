"""The values that zen_counters.c is built to give."""

SOCKET_WATTS = [100, 150]
CORE_WATTS = 2


def known_mhz(cpu: int) -> int:
    return 2000 + 10 * cpu
