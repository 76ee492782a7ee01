/*
 * A program is a list of cases. With no argument it prints their names, and
 * with a name it runs that case and exits with 0 only if every check held.
 */
#ifndef CHECK_H
#define CHECK_H

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FAIL(format, ...)                                                                            \
	do {                                                                                         \
		fprintf(stderr, "%s:%d: " format " (errno: %m)\n", __FILE__, __LINE__, __VA_ARGS__); \
		_exit(1);                                                                            \
	} while (0)

/* CHECK has the value of its argument, so that it can wrap a constructor. */
#define CHECK(condition)                                    \
	({                                                  \
		__auto_type checked = (condition);          \
		if (!checked)                               \
			FAIL("%s is false", #condition);    \
		checked;                                    \
	})

#define EQUAL(got, want)                                                           \
	do {                                                                       \
		long long have = (got), wanted = (want);                           \
		if (have != wanted)                                                \
			FAIL("%s is %lld, want %s (%lld)", #got, have, #want, wanted); \
	} while (0)

#define OK(call) EQUAL(call, 0)

/* REFUSED is for a call that returns NULL or -1, given as `failed`, and sets errno. */
#define REFUSED(failed, error)                                   \
	do {                                                     \
		errno = 0;                                       \
		CHECK(failed);                                   \
		if (errno != (error))                            \
			FAIL("%s: want %s", #failed, #error);    \
	} while (0)

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* A program that defines OWN_MAIN takes only the checks. */
#ifndef OWN_MAIN
static struct {
	const char *name;
	void (*run)(void);
} cases[64];
static size_t case_count;

#define CASE(function)                                                  \
	static void function(void);                                     \
	__attribute__((constructor)) static void add_##function(void)   \
	{                                                               \
		CHECK(case_count < COUNT(cases));                       \
		cases[case_count].name = #function;                     \
		cases[case_count++].run = function;                     \
	}                                                               \
	static void function(void)

int main(int argc, char **argv)
{
	setlinebuf(stdout);
	for (size_t i = 0; i < case_count; i++) {
		if (argc < 2) {
			puts(cases[i].name);
		} else if (strcmp(argv[1], cases[i].name) == 0) {
			cases[i].run();
			return 0;
		}
	}
	return argc < 2 ? 0 : 2;
}
#endif

#endif
