/* Prints the CPU of each OpenMP thread. */
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>

int main(void)
{
#pragma omp parallel
	printf("%d\n", sched_getcpu());
}
