/*
 * The least that a sample of the lab's rome64 can cost: for each CPU one read of a perf group and one of each idle
 * state's time, and no arithmetic. It prints a line for each sample, four times a second, and ignores its arguments.
 */
#include <err.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { CPUS = 64, EVENTS = 3, STATES = 3 };

int main(void)
{
	struct perf_event_attr event = { .size = sizeof(event), .read_format = PERF_FORMAT_GROUP };
	FILE *type = fopen("/sys/bus/event_source/devices/msr/type", "r");
	int groups[CPUS], times[CPUS][STATES];
	char bytes[128];

	if (!type || fscanf(type, "%u", &event.type) != 1)
		errx(1, "perf has no msr events");
	for (int cpu = 0; cpu < CPUS; cpu++) {
		groups[cpu] = -1;
		for (event.config = 0; event.config < EVENTS; event.config++) {
			int member = syscall(SYS_perf_event_open, &event, -1, cpu, groups[cpu], 0);

			if (member < 0)
				err(1, "perf_event_open");
			if (!event.config)
				groups[cpu] = member;
		}
		for (int state = 0; state < STATES; state++) {
			snprintf(bytes, sizeof(bytes), "/sys/devices/system/cpu/cpu%d/cpuidle/state%d/time", cpu, state);
			times[cpu][state] = open(bytes, O_RDONLY);
		}
	}
	for (;; usleep(250000)) {
		for (int cpu = 0; cpu < CPUS; cpu++) {
			if (read(groups[cpu], bytes, sizeof(bytes)) < 0)
				err(1, "read");
			for (int state = 0; state < STATES; state++)
				if (pread(times[cpu][state], bytes, sizeof(bytes), 0) < 0)
					err(1, "pread");
		}
		dprintf(STDOUT_FILENO, "CPU\n");
	}
}
