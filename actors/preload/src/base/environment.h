/* What the process was started with. It is a copy, since programs clear their environment and overwrite it. */
#ifndef VERBENA_ENVIRONMENT_H
#define VERBENA_ENVIRONMENT_H

#include "base.h"
#include "protocol.h"

/* PTRACER_VARIABLE carries chose_ptracer across exec, as the kernel does the choice. */
#define PTRACER_VARIABLE "VERBENA_PTRACER"
#define FOLLOW_VARIABLE "VERBENA_FOLLOW_EXEC"

enum { LONGEST_ROOT = 255 };

struct environment {
	/* root is empty unless the program runs under Verbena. */
	char root[LONGEST_ROOT + 1], socket[LONGEST_ROOT + 1], key[128];
	bool follows_exec;
	/* chose_ptracer is this process if the program has used PR_SET_PTRACER. */
	_Atomic pid_t chose_ptracer;
};

struct environment *environment(void);

/* variable_in returns the value that a list gives a name, or NULL. Like the loader, it takes the last. */
const char *variable_in(char *const *list, const char *name);
/* is_variable says whether an entry of such a list has that name. */
bool is_variable(const char *entry, const char *name);
/* stops_following says whether a list opts out of following exec. */
bool stops_following(char *const *list);

#endif
