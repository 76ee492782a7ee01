/* Each way to start a program keeps the devices, though the environment has been cleared. */
#include <fcntl.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "../../testdata/check.h"

#define SH "/bin/sh"
/* It also checks that the harness's own setting has come through, and the quotes of this line. */
#define LINE "test -e /sys/class/infiniband/vb0 && test \"$OWN\" = 'it'\\''s' && grep -q libm /proc/$$/maps && test -n \"$VERBENA_SOCKET\""

static char *argv[] = { "sh", "-c", LINE, NULL };
static char *envp[] = { "OWN=it's", "LD_PRELOAD=libm.so.6", "PATH=/usr/bin:/bin", NULL };

#define WAY(name, call)                      \
	CASE(by_##name)                      \
	{                                    \
		pid_t child = 0;             \
		int status = 0;              \
		environ = envp;              \
		OK(call);                    \
		if (child)                   \
			wait(&status);       \
		OK(status);                  \
	}

WAY(execve, execve(SH, argv, envp))
WAY(execv, execv(SH, argv))
WAY(execvp, execvp("sh", argv))
WAY(execvpe, execvpe("sh", argv, envp))
WAY(execl, execl(SH, "sh", "-c", LINE, NULL))
WAY(execlp, execlp("sh", "sh", "-c", LINE, NULL))
WAY(execle, execle(SH, "sh", "-c", LINE, NULL, envp))
WAY(fexecve, fexecve(open(SH, O_PATH), argv, envp))
WAY(syscall, syscall(SYS_execveat, AT_FDCWD, SH, argv, envp, 0))
WAY(posix_spawn, posix_spawn(&child, SH, NULL, NULL, argv, envp))
WAY(posix_spawnp, posix_spawnp(&child, "sh", NULL, NULL, argv, envp))
WAY(system, system(LINE))
WAY(popen, pclose(CHECK(popen(LINE, "r"))))

CASE(with_no_environment_at_all)
{
	OK(clearenv());
	OK(system("test -e /sys/class/infiniband/vb0"));
	OK(execl(SH, "sh", "-c", "test -e /sys/class/infiniband/vb0", NULL));
}
