/* Seeded choices, for the programs whose output two hosts must agree on. */
#ifndef CHANCE_H
#define CHANCE_H

#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NEED(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define ONE_OF(...) ({ const int choices[] = { __VA_ARGS__ }; choices[below(COUNT(choices))]; })
/* MOSTLY keeps sequences going: most arguments are right. */
#define MOSTLY(right, ...) (below(8) ? (int)(right) : ONE_OF(__VA_ARGS__))

enum { PATIENT_MS = 60000 };

static inline int below(size_t bound)
{
	return (int)((size_t)random() % bound);
}

static inline const char *outcome_of(int error)
{
	return error ? strerrorname_np(error) : "0";
}

#endif
