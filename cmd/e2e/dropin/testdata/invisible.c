/* A program that uses no RDMA. Each case passes without Verbena too. It is linked to libearly.so. */
#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "../../testdata/check.h"

int finds_neighbour(int flags);

int whose(void)
{
	return 1;
}

CASE(a_constructor_may_wait_for_a_thread)
{
	CHECK(dlopen("./lib/libneighbour.so", RTLD_NOW));
}

CASE(dlerror_and_errno_are_kept)
{
	struct stat status;
	CHECK(!dlopen("/absent.so", RTLD_NOW));
	errno = EDOM;
	OK(stat("/", &status) || access("/", F_OK) || close(dup(STDIN_FILENO)));
	EQUAL(errno, EDOM);
	CHECK(dlerror());
}

CASE(dlopen_searches_its_callers_path)
{
	CHECK(!dlopen("libneighbour.so", RTLD_NOW));
	CHECK(finds_neighbour(RTLD_NOW));
}

CASE(deepbind_keeps_its_meaning)
{
	CHECK(finds_neighbour(RTLD_NOW | RTLD_DEEPBIND));
	int (*ask)(void) = CHECK(dlsym(CHECK(dlopen("./lib/libneighbour.so", RTLD_NOW)), "ask_whose"));
	EQUAL(ask(), 2);
}

CASE(bad_pointers_give_efault)
{
	const char *volatile bad[] = { NULL, (char *)8, (char *)-1 };
	for (size_t i = 0; i < COUNT(bad); i++) {
		REFUSED(open(bad[i], O_RDONLY) < 0, EFAULT);
		REFUSED(access(bad[i], F_OK) < 0, EFAULT);
		REFUSED(execve(bad[i], (char *[]){ "none", NULL }, environ) < 0, EFAULT);
	}
}

CASE(a_directory_of_the_same_name_is_left_alone)
{
	char dir[] = "treeXXXXXX";
	OK(chdir(CHECK(mkdtemp(dir))));
	OK(mkdir("dev", 0700) || mkdir("dev/infiniband", 0700));
	OK(close(open("dev/infiniband/uverbs0", O_CREAT | O_WRONLY, 0600)));
	struct stat status;
	OK(stat("dev/infiniband/uverbs0", &status));
	EQUAL(status.st_mode, S_IFREG | 0600);
}

static void use_libc(int signal)
{
	(void)signal;
	_exit(access("/", F_OK) || close(open("/dev/null", O_RDONLY)));
}

CASE(a_handler_needs_little_stack)
{
	size_t size = (size_t)sysconf(_SC_MINSIGSTKSZ) + 1024;
	char *room = CHECK(calloc(2, size));
	OK(sigaltstack(&(stack_t){ .ss_sp = room + size, .ss_size = size }, NULL));
	OK(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = use_libc, .sa_flags = SA_ONSTACK }, NULL));
	raise(SIGUSR1);
	FAIL("%s", "the handler has not run");
}

#ifdef __x86_64__
char *old_realpath(const char *, char *);
__asm__(".symver old_realpath, realpath@GLIBC_2.2.5");
int old_glob(const char *, int, void *, glob_t *);
__asm__(".symver old_glob, glob@GLIBC_2.2.5");

CASE(each_version_behaves_as_its_own)
{
	OK(strcmp(CHECK(realpath("/dev/.", NULL)), "/dev"));
	REFUSED(!old_realpath("/dev", NULL), EINVAL);

	/* The old one has no use for gl_lstat, so make once left it unset. */
	glob_t found = { .gl_stat = (void *)stat };
	OK(old_glob("/dev/null", GLOB_ALTDIRFUNC, NULL, &found));
}
#endif
