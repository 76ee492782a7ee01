/* What the files of this directory share. */
#ifndef VERBENA_LIBC_H
#define VERBENA_LIBC_H

#include "../base/objects.h"
#include "../base/symbols.h"
#include "../base/view.h"
#include "../device/device.h"

#include <dirent.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>

/* musl's headers have macros for the large-file names. */
#undef open64
#undef openat64
#undef fopen64
#undef freopen64
#undef stat64
#undef lstat64
#undef fstat64
#undef fstatat64
#undef readdir64
#undef scandir64

/* FORWARD defines a function that only changes its arguments. */
#define FORWARD(type, name, parameters, ...)            \
	INTERPOSE(type, name, UNWRAP parameters)        \
	{                                               \
		return NEXT(name)(__VA_ARGS__);         \
	}
#define UNWRAP(...) __VA_ARGS__

/*
 * TWO_VERSIONS defines a function that glibc has changed, so that old programs
 * keep the old behaviour. Its body is with(next, arguments).
 */
#define TWO_VERSIONS(type, name, old, new, parameters, with, ...)         \
	INTERPOSE_VERSION(type, old_##name, name, "@", old, UNWRAP parameters) \
	{                                                                 \
		return with(NEXT(old_##name), __VA_ARGS__);               \
	}                                                                 \
	INTERPOSE_VERSION(type, name, name, "@@", new, UNWRAP parameters) \
	{                                                                 \
		return with(NEXT(name), __VA_ARGS__);                     \
	}
#define ONE_VERSION(type, name, old, new, parameters, with, ...) \
	INTERPOSE(type, name, UNWRAP parameters)                 \
	{                                                        \
		return with(NEXT(name), __VA_ARGS__);            \
	}

/* CHANGED is for a change from before arm64 existed. Each version is in versions.map too. */
#if defined(__x86_64__)
#define CHANGED(type, name, new, ...) TWO_VERSIONS(type, name, "GLIBC_2.2.5", new, __VA_ARGS__)
#define CHANGED_IN_2_27(type, name, ...) CHANGED(type, name, "GLIBC_2.27", __VA_ARGS__)
#elif defined(__aarch64__)
#define CHANGED(type, name, new, ...) ONE_VERSION(type, name, , , __VA_ARGS__)
#define CHANGED_IN_2_27(type, name, ...) TWO_VERSIONS(type, name, "GLIBC_2.17", "GLIBC_2.27", __VA_ARGS__)
#else
#define CHANGED(type, name, new, ...) ONE_VERSION(type, name, , , __VA_ARGS__)
#define CHANGED_IN_2_27(type, name, ...) ONE_VERSION(type, name, , , __VA_ARGS__)
#endif

/* OURS declares one of our functions, for another file to call. */
#define OURS(type, name, ...) __attribute__((visibility("default"))) type our_##name(__VA_ARGS__) __asm__(#name)

/* deepbind.c */

void deepbind_prepare(void);

/* reach.c */

/* warn_if_out_of_reach is for a program that is about to be started. Without a slash, searched looks in PATH. */
void warn_if_out_of_reach(const char *program, bool searched);

/* inherit.c */

/*
 * INHERITED returns an environment with what the library needs put back. It
 * lasts until the caller returns, and takes no heap, as after vfork it must not.
 */
#define INHERITED(list, same_process)                                     \
	({                                                                \
		size_t room = inherited_size(list, same_process);         \
		room ? inherit(list, same_process, alloca(room)) : (list); \
	})
size_t inherited_size(char *const *list, bool same_process);
char *const *inherit(char *const *list, bool same_process, void *room);

/* SHELL_COMMAND does the same for system and popen, which use environ. */
#define SHELL_COMMAND(command)                                         \
	({                                                             \
		size_t room = shell_command_size(command);             \
		room ? shell_command(command, alloca(room)) : (command); \
	})
size_t shell_command_size(const char *command);
const char *shell_command(const char *command, char *room);

#endif
