/* The calls that start a program. */
#include "libc.h"

extern char **environ;

INTERPOSE(int, execve, const char *path, char *const *argv, char *const *envp)
{
	warn_if_out_of_reach(path, false);
	return NEXT(execve)(path, argv, INHERITED(envp, true));
}

INTERPOSE(int, execvpe, const char *name, char *const *argv, char *const *envp)
{
	warn_if_out_of_reach(name, true);
	return NEXT(execvpe)(name, argv, INHERITED(envp, true));
}

/* These two stay themselves where they can, for another preload that waits for them. */
INTERPOSE(int, execv, const char *path, char *const *argv)
{
	if (inherited_size(environ, true))
		return our_execve(path, argv, environ);
	warn_if_out_of_reach(path, false);
	return NEXT(execv)(path, argv);
}

INTERPOSE(int, execvp, const char *name, char *const *argv)
{
	if (inherited_size(environ, true))
		return our_execvpe(name, argv, environ);
	warn_if_out_of_reach(name, true);
	return NEXT(execvp)(name, argv);
}

FORWARD(int, fexecve, (int fd, char *const *argv, char *const *envp), fd, argv, INHERITED(envp, true))

INTERPOSE(int, execveat, int dir, const char *path, char *const *argv, char *const *envp, int flags)
{
	envp = INHERITED(envp, true);
	return HAS_NEXT(execveat) ? NEXT(execveat)(dir, path, argv, envp, flags) : (int)SYS(execveat, dir, path, argv, envp, flags);
}

/* LISTED gathers the arguments into argv, and leaves rest at what follows them. */
#define LISTED(name, call)                                          \
	INTERPOSE(int, name, const char *path, char *first, ...)    \
	{                                                           \
		va_list rest;                                       \
		size_t count = 1;                                   \
		va_start(rest, first);                              \
		for (char *each = first; each; count++)             \
			each = va_arg(rest, char *);                \
		va_end(rest);                                       \
		char *argv[count];                                  \
		va_start(rest, first);                              \
		for (size_t i = 0; i < count; i++)                  \
			argv[i] = i ? va_arg(rest, char *) : first; \
		int result = call;                                  \
		va_end(rest);                                       \
		return result;                                      \
	}

LISTED(execl, our_execv(path, argv))
LISTED(execlp, our_execvp(path, argv))
LISTED(execle, our_execve(path, argv, va_arg(rest, char *const *)))

#define SPAWN_PARAMETERS (pid_t *pid, const char *path, const void *actions, const void *attr, char *const *argv, char *const *envp)

static int spawn(int(*next) SPAWN_PARAMETERS, bool searched, pid_t *pid, const char *path, const void *actions, const void *attr,
		 char *const *argv, char *const *envp)
{
	warn_if_out_of_reach(path, searched);
	return next(pid, path, actions, attr, argv, INHERITED(envp, false));
}

CHANGED(int, posix_spawn, "GLIBC_2.15", SPAWN_PARAMETERS, spawn, false, pid, path, actions, attr, argv, envp)
CHANGED(int, posix_spawnp, "GLIBC_2.15", SPAWN_PARAMETERS, spawn, true, pid, path, actions, attr, argv, envp)

FORWARD(int, system, (const char *command), SHELL_COMMAND(command))
FORWARD(FILE *, popen, (const char *command, const char *mode), SHELL_COMMAND(command), mode)
