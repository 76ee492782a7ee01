/*
 * Under `verbena explore` a process that opens a device says so, and sends a
 * backtrace if it is about to die of a signal, or is asked for one. Elsewhere
 * nobody listens, and no signal is touched.
 */
#include "link.h"

#include "../base/environment.h"
#include "../base/symbols.h"

#include <signal.h>
#include <sys/socket.h>
#include <ucontext.h>

IMPORT(int, backtrace, void **, int);
IMPORT(int, sigaction, int, const struct sigaction *, struct sigaction *);

static const int reported_signals[] = { SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS, SIGPIPE, WATCH_BACKTRACE_SIGNAL };

static int connect_to_watcher(void)
{
	int socket = (int)SYS(socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	if (socket < 0 || connect_at(socket, environment()->root, WATCH_SOCKET_SUFFIX) == 0)
		return socket;
	close_quietly(socket);
	return -1;
}

/* The answer says that the watcher has read what it needs of this process. */
static void report(int socket, int signal, void **frames, int count)
{
	struct watch_report head = { (uint32_t)signal, (uint32_t)SYS(gettid) };
	struct iovec parts[] = { { &head, sizeof(head) }, { frames, (size_t)count * sizeof(*frames) } };
	char answer;
	if (SYS(sendmsg, socket, &((struct msghdr){ .msg_iov = parts, .msg_iovlen = COUNT(parts) }), MSG_NOSIGNAL) > 0)
		while (SYS(recvfrom, socket, &answer, 1) < 0 && errno == EINTR)
			;
}

static void *interrupted_at(const ucontext_t *context)
{
#ifdef __x86_64__
	return (void *)context->uc_mcontext.gregs[REG_RIP];
#else
	return (void *)context->uc_mcontext.pc;
#endif
}

static void report_signal(int signal, siginfo_t *info, void *context)
{
	(void)info;
	void *place = interrupted_at(context), *frames[WATCH_MAX_FRAMES];
	int socket = connect_to_watcher();
	if (socket >= 0) {
		/* The place goes first, since unwinding a damaged stack can be fatal too. */
		report(socket, signal, &place, 1);
		int count = NEXT(backtrace)(frames, COUNT(frames)), first = 0;
		while (first < count && frames[first] != place)
			first++;
		if (first < count)
			report(socket, signal, frames + first, count - first);
		/* A thread that was asked stays as it was found, until the watcher hangs up. */
		if (signal == WATCH_BACKTRACE_SIGNAL)
			SYS(recvfrom, socket, &place, 1);
		close_quietly(socket);
	}
	if (signal != WATCH_BACKTRACE_SIGNAL) {
		NEXT(sigaction)(signal, &(struct sigaction){ .sa_handler = SIG_DFL }, NULL);
		long process = SYS(getpid), thread = SYS(gettid);
		SYS(tgkill, process, thread, signal);
	}
}

void watch_begin(void)
{
	KEEP_ERRNO;
	static _Atomic pid_t announced;
	pid_t self = (pid_t)SYS(getpid);
	int socket = atomic_exchange(&announced, self) == self ? -1 : connect_to_watcher();
	if (socket < 0)
		return;
	report(socket, 0, NULL, 0);
	close_quietly(socket);

	/* The first call loads the unwinder, which a signal handler must not do. musl has none. */
	void *frame;
	NEXT(backtrace)(&frame, 1);
	for (size_t i = 0; i < COUNT(reported_signals); i++) {
		struct sigaction old, ours = { .sa_sigaction = report_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK };
		if (NEXT(sigaction)(reported_signals[i], NULL, &old) == 0 && old.sa_handler == SIG_DFL)
			NEXT(sigaction)(reported_signals[i], &ours, NULL);
	}
}
