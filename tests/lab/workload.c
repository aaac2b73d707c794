/*
 * A process with a known shape, for the lab's scenarios and the benchmarks. It creates READY once it has that shape.
 *
 *   workload READY [OPTION=NUMBER]...
 *
 *   memory, small, huge, shared   MiB of ordinary memory, of 4 KiB pages only, of hugetlb pages, of shared memory
 *   node0 ... node3               MiB bound to that node
 *   reserve                       GiB of address space that is never touched, but for
 *   scatter                       so many MiB in single pages spread all over it
 *   anon, sysv, posix, memfd,     MiB of shared memory of that kind, which only a child that has exited has touched
 *   hugetlbfs
 *   holes                         so many more MiB in each of those, which nothing touches
 *   children                      processes that map the shared memory too
 *   cgroups                       processes in a new cgroup each, of which one in ten wakes once a second
 *   mappings                      so many mappings of one page each
 *   busy, idle, churn             threads that spin, that sleep, and that each start a successor and exit
 *   waking                        threads that wake once a second
 *   late                          threads of that name that sleep until SIGALRM, and then spin
 *   vcpus                         threads that spin under the names of a guest's vCPUs
 *   splitting                     threads that make huge pages and split them
 *
 * SIGUSR1 starts one more idle thread. SIGUSR2 checks the memory, and writes to READY.verdict whether it is intact
 * and the longest time in milliseconds that a busy thread has stood still since the last SIGUSR2.
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/mempolicy.h>
#include <linux/sched.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MIB (1UL << 20)
#define PAGE 4096

static char **arguments;
static struct area { volatile char *start; size_t length; } areas[16];
static size_t area_count;
static sem_t late_start;
static volatile long longest_pause_ms;

static size_t option(const char *name)
{
	for (char **argument = arguments; *argument; argument++)
		if (!strncmp(*argument, name, strlen(name)) && (*argument)[strlen(name)] == '=')
			return strtoul(*argument + strlen(name) + 1, NULL, 10);
	return 0;
}

static void start(void *(*body)(void *), size_t threads)
{
	pthread_t thread;

	while (threads--)
		if (pthread_create(&thread, NULL, body, NULL) || pthread_detach(thread))
			errx(1, "cannot start a thread");
}

static char pattern(size_t offset)
{
	return offset / PAGE % 251 + 1;
}

static long now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* It keeps writing to the first area, so that a move of those pages can hold it up. */
static void *spin(void *unused)
{
	for (size_t offset = 0, before = now_ms();; offset += 67 * PAGE) {
		long pause = now_ms() - before;

		before += pause;
		if (pause > longest_pause_ms)
			longest_pause_ms = pause;
		if (area_count)
			areas[0].start[offset % areas[0].length] = pattern(offset % areas[0].length);
		/* The emulator then goes on to its next CPU. Otherwise each busy one holds up all others for 100 ms. */
		if (offset % (64 * PAGE) == 0)
			__builtin_ia32_pause();
	}
	return unused;
}

static void *rest(void *unused)
{
	for (;;)
		pause();
	return unused;
}

static void *wake(void *unused)
{
	for (;;)
		sleep(1);
	return unused;
}

static void *spin_late(void *unused)
{
	prctl(PR_SET_NAME, "late");
	sem_wait(&late_start);
	sem_post(&late_start);
	return spin(unused);
}

static void *spin_as_vcpu(void *unused)
{
	static _Atomic unsigned char vcpus;
	char name[16];

	snprintf(name, sizeof(name), "CPU %d/KVM", vcpus++);
	prctl(PR_SET_NAME, name);
	return spin(unused);
}

static void *churn(void *unused)
{
	usleep(20000);
	start(churn, 1);
	usleep(20000);
	return unused;
}

static char *map(size_t length, int flags)
{
	char *memory = mmap(NULL, length, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		err(1, "mmap");
	return memory;
}

static void *split_huge_pages(void *unused)
{
	char *page = (char *)(((size_t)map(4 * MIB, MAP_PRIVATE) + 2 * MIB - 1) & -(2 * MIB));

	madvise(page, 2 * MIB, MADV_HUGEPAGE);
	for (;;) {
		*(volatile char *)page = 1;
		mprotect(page, PAGE, PROT_READ);
		/* Only a new mapping has no page table, and so gets a huge page again. */
		mmap(page, 2 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
		madvise(page, 2 * MIB, MADV_HUGEPAGE);
	}
	return unused;
}

/* An inaccessible page after each keeps the kernel from merging them. */
static void map_apart(size_t mappings)
{
	while (mappings--) {
		char *pages = map(2 * PAGE, MAP_PRIVATE);

		mprotect(pages + PAGE, PAGE, PROT_NONE);
		pages[0] = 1;
	}
}

static void fill(const char *name, int flags, int advice, unsigned long nodes)
{
	size_t length = option(name) * MIB;
	char *memory;

	if (!length)
		return;
	memory = map(length, flags);
	madvise(memory, length, advice);
	madvise(memory, length, MADV_MERGEABLE);
	if (nodes && syscall(SYS_mbind, memory, length, MPOL_BIND, &nodes, 65, 0))
		err(1, "mbind");
	for (size_t offset = 0; offset < length; offset += PAGE)
		memory[offset] = pattern(offset);
	areas[area_count++] = (struct area){ memory, length };
}

static char *map_file(int file, size_t length)
{
	return ftruncate(file, length) ? MAP_FAILED : mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
}

static void fill_by_child(const char *kind)
{
	size_t length = option(kind) * MIB, size = length + option("holes") * MIB;
	char *memory;

	if (!length)
		return;
	if (!strcmp(kind, "sysv")) {
		int id = shmget(IPC_PRIVATE, size, 0600);

		memory = shmat(id, NULL, 0);
		shmctl(id, IPC_RMID, NULL);
	} else if (!strcmp(kind, "posix")) {
		memory = map_file(shm_open("/workload", O_CREAT | O_TRUNC | O_RDWR, 0600), size);
	} else if (!strcmp(kind, "anon")) {
		memory = map(size, MAP_SHARED);
	} else {
		memory = map_file(memfd_create(kind, strcmp(kind, "memfd") ? MFD_HUGETLB : 0), size);
	}
	if (memory == MAP_FAILED)
		err(1, "%s", kind);
	if (!fork()) {
		for (size_t offset = 0; offset < length; offset += PAGE)
			memory[offset] = pattern(offset);
		_exit(0);
	}
	wait(NULL);
	areas[area_count++] = (struct area){ memory, length };
}

static void reserve(size_t length, size_t pages)
{
	char *memory = map(length, MAP_PRIVATE | MAP_NORESERVE);

	madvise(memory, length, MADV_NOHUGEPAGE);
	for (size_t page = 0; page < pages; page++)
		memory[length / pages * page] = 1;
}

static int is_intact(void)
{
	for (size_t area = 0; area < area_count; area++)
		for (size_t offset = 0; offset < areas[area].length; offset += PAGE)
			if (areas[area].start[offset] != pattern(offset))
				return 0;
	return 1;
}

static void give_verdict(const char *ready)
{
	long pause = longest_pause_ms;
	char name[4096];
	int intact = is_intact();

	snprintf(name, sizeof(name), "%s.verdict", ready);
	dprintf(creat(name, 0644), "%s %ld\n", intact ? "intact" : "corrupt", pause);
	longest_pause_ms = 0;
}

/* Each child reads all the shared memory, and so maps it, before the parent goes on. */
static void fork_children(size_t children)
{
	int ends[2];
	char done;

	while (children--) {
		if (pipe(ends))
			err(1, "pipe");
		if (!fork()) {
			prctl(PR_SET_PDEATHSIG, SIGKILL);
			done = is_intact();
			if (write(ends[1], &done, 1) == 1)
				rest(NULL);
		}
		if (read(ends[0], &done, 1) != 1)
			err(1, "read");
	}
}

static void fork_into_cgroups(size_t count)
{
	char path[64];

	while (count--) {
		struct clone_args clone = { .flags = CLONE_INTO_CGROUP, .exit_signal = SIGCHLD };

		snprintf(path, sizeof(path), "/sys/fs/cgroup/many.slice/unit-%zu.service", count);
		if (mkdir(path, 0755))
			err(1, "%s", path);
		clone.cgroup = open(path, O_DIRECTORY);
		if (!syscall(SYS_clone3, &clone, sizeof(clone)))
			(count % 10 ? rest : wake)(NULL);
		close(clone.cgroup);
	}
}

int main(int count, char **values)
{
	sigset_t signals;
	int received;

	if (count < 2)
		errx(2, "see the top of workload.c");
	arguments = values + 2;
	sigemptyset(&signals);
	sigaddset(&signals, SIGUSR1);
	sigaddset(&signals, SIGUSR2);
	sigaddset(&signals, SIGALRM);
	sem_init(&late_start, 0, 0);
	pthread_sigmask(SIG_BLOCK, &signals, NULL);

	fork_into_cgroups(option("cgroups"));
	fill("shared", MAP_SHARED, MADV_NORMAL, 0);
	fork_children(option("children"));
	fill("memory", MAP_PRIVATE, MADV_HUGEPAGE, 0);
	fill("small", MAP_PRIVATE, MADV_NOHUGEPAGE, 0);
	fill("huge", MAP_PRIVATE | MAP_HUGETLB, MADV_NORMAL, 0);
	for (char name[] = "node0"; name[4] < '4'; name[4]++)
		fill(name, MAP_PRIVATE, MADV_NORMAL, 1UL << (name[4] - '0'));
	for (const char **kind = (const char *[]){ "anon", "sysv", "posix", "memfd", "hugetlbfs", NULL }; *kind; kind++)
		fill_by_child(*kind);
	if (option("reserve"))
		reserve(option("reserve") << 30, option("scatter") * MIB / PAGE);
	map_apart(option("mappings"));
	start(spin_as_vcpu, option("vcpus"));
	start(spin, option("busy"));
	start(rest, option("idle"));
	start(churn, option("churn"));
	start(wake, option("waking"));
	start(spin_late, option("late"));
	start(split_huge_pages, option("splitting"));
	close(creat(values[1], 0644));
	while (!sigwait(&signals, &received))
		if (received == SIGUSR1)
			start(rest, 1);
		else if (received == SIGALRM)
			sem_post(&late_start);
		else
			give_verdict(values[1]);
}
