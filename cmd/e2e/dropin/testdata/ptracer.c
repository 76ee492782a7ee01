/* Counts each PR_SET_PTRACER that reaches the kernel. A filter traps them, so it needs no Yama. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "../../testdata/loop.h"

static volatile sig_atomic_t calls;

static void count(int signal)
{
	(void)signal;
	calls++;
}

static int calls_on_opening(void)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_prctl, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PR_SET_PTRACER, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	signal(SIGSYS, count);
	OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ COUNT(code), code }));
	open_device("vb0");
	return calls;
}

CASE(the_stack_is_named_unless_the_program_has_chosen)
{
	EQUAL(calls_on_opening(), !getenv("CHOSEN"));
}

CASE(the_programs_choice_stands)
{
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
	EQUAL(calls_on_opening(), 0);
}

CASE(and_does_so_across_exec)
{
	syscall(SYS_prctl, PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
	OK(setenv("CHOSEN", "1", 1));
	OK(execl("/proc/self/exe", "ptracer", "the_stack_is_named_unless_the_program_has_chosen", NULL));
}
