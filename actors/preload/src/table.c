/* Which descriptors are ours, and what each stands for. */
#include "preload.h"

#include <stdlib.h>

#define PAGE_FDS 4096
#define PAGES 4096

/*
 * Pages and files are never freed, only used again, so a lookup without the
 * lock can at worst see a file that a racing close has just ended.
 */
static struct file *_Atomic *_Atomic pages[PAGES];
static struct file *free_files;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

struct file *file_new(enum file_kind kind)
{
	pthread_mutex_lock(&lock);
	struct file *file = free_files;
	if (file)
		free_files = file->next_free;
	pthread_mutex_unlock(&lock);

	if (!file && !(file = malloc(sizeof(*file))))
		return NULL;
	*file = (struct file){
		.kind = kind,
		.owner = getpid(),
		.users = 1,
		.link = { PTHREAD_MUTEX_INITIALIZER, -1 },
		.doorbell = -1,
	};
	return file;
}

struct file *file_peek(int fd)
{
	if ((unsigned)fd >= PAGES * PAGE_FDS)
		return NULL;
	struct file *_Atomic *page = atomic_load_explicit(&pages[fd / PAGE_FDS], memory_order_acquire);
	return page ? atomic_load_explicit(&page[fd % PAGE_FDS], memory_order_acquire) : NULL;
}

struct file *file_get(int fd)
{
	if (!file_peek(fd))
		return NULL;
	pthread_mutex_lock(&lock);
	struct file *file = file_peek(fd);
	if (file)
		file->users++;
	pthread_mutex_unlock(&lock);
	return file;
}

void file_put(struct file *file)
{
	int saved = errno, cancel;
	if (!file || --file->users > 0)
		return;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
	switch (file->kind) {
	case FILE_VERBS:
		verbs_release(file);
		break;
	case FILE_COMPLETION_CHANNEL:
		completion_channel_release(file);
		break;
	case FILE_EVENT_CHANNEL:
		event_channel_release(file);
		break;
	case FILE_UMAD:
		link_close(&file->link);
		break;
	}
	pthread_mutex_lock(&lock);
	file->next_free = free_files;
	free_files = file;
	pthread_mutex_unlock(&lock);
	pthread_setcancelstate(cancel, NULL);
	errno = saved;
}

/* After vfork the memory is still the parent's, and the descriptors are not. */
static bool borrowed(const struct file *file)
{
	return file && !file->inherited && file->owner != getpid();
}

int file_bind(int fd, struct file *file)
{
	struct file *old = file_peek(fd);
	if (old == file || borrowed(old) || borrowed(file))
		return 0;
	if ((unsigned)fd >= PAGES * PAGE_FDS)
		return fail(EMFILE);

	pthread_mutex_lock(&lock);
	struct file *_Atomic *page = pages[fd / PAGE_FDS];
	if (!page)
		pages[fd / PAGE_FDS] = page = calloc(PAGE_FDS, sizeof(*page));
	if (page && file)
		file->users++;
	old = page ? atomic_exchange(&page[fd % PAGE_FDS], file) : NULL;
	pthread_mutex_unlock(&lock);

	file_put(old);
	return page ? 0 : fail(ENOMEM);
}

static void each_fd(unsigned first, unsigned last, void (*visit)(int fd, struct file *file))
{
	for (unsigned fd = first; fd <= last && fd < PAGES * PAGE_FDS; fd++) {
		struct file *file = file_peek((int)fd);
		if (file)
			visit((int)fd, file);
		else if (!pages[fd / PAGE_FDS])
			fd |= PAGE_FDS - 1;
	}
}

static void unbind(int fd, struct file *file)
{
	(void)file;
	file_bind(fd, NULL);
}

void file_unbind_range(unsigned first, unsigned last)
{
	each_fd(first, last, unbind);
}

/* A child must not keep its parent's connections open, nor speak on them. */
static void disown(int fd, struct file *file)
{
	if (file->context)
		disown(fd, file->context);
	file->inherited = true;
	if (file->link.socket >= 0)
		NEXT(close)(file->link.socket);
	file->link.socket = -1;
}

static void before_fork(void)
{
	pthread_mutex_lock(&lock);
}

static void in_parent(void)
{
	pthread_mutex_unlock(&lock);
}

static void in_child(void)
{
	pthread_mutex_unlock(&lock);
	each_fd(0, ~0U, disown);
	cm_forget_parent();
	verbs_forget_parent();
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(before_fork, in_parent, in_child);
}
