/*
 * A process with a known shape, for the lab's scenarios. It creates the file READY once it has that shape.
 *
 *   workload READY [memory=MIB] [huge=MIB] [busy=THREADS] [idle=THREADS] [churn=THREADS]
 *
 * Churning threads each start a successor and exit, without end. SIGUSR1 starts one more idle thread.
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static char **arguments;

static size_t option(const char *name)
{
	for (char **argument = arguments; *argument; argument++)
		if (!strncmp(*argument, name, strlen(name)))
			return strtoul(*argument + strlen(name), NULL, 10);
	return 0;
}

static void start(void *(*body)(void *), size_t threads)
{
	pthread_t thread;

	while (threads--)
		if (pthread_create(&thread, NULL, body, NULL) || pthread_detach(thread))
			errx(1, "cannot start a thread");
}

static void *spin(void *unused)
{
	for (;;)
		;
	return unused;
}

static void *rest(void *unused)
{
	for (;;)
		pause();
	return unused;
}

static void *churn(void *unused)
{
	usleep(20000);
	start(churn, 1);
	usleep(20000);
	return unused;
}

static void fill(size_t mib, int flags)
{
	if (mib && mmap(NULL, mib << 20, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS | MAP_POPULATE, -1, 0) == MAP_FAILED)
		err(1, "mmap");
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
	pthread_sigmask(SIG_BLOCK, &signals, NULL);

	fill(option("memory="), MAP_PRIVATE);
	fill(option("huge="), MAP_PRIVATE | MAP_HUGETLB);
	start(spin, option("busy="));
	start(rest, option("idle="));
	start(churn, option("churn="));
	close(creat(values[1], 0644));
	while (!sigwait(&signals, &received))
		start(rest, 1);
}
