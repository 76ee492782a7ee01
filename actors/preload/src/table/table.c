#include "table.h"

enum { PAGE_FDS = 4096, PAGES = 4096, FILES_AT_ONCE = 64 };

/*
 * Pages and files are never freed, only used again, so a lookup without the
 * lock can at worst see a file that a racing close has just ended.
 */
static struct file *_Atomic *_Atomic pages[PAGES];
static struct file *all_files, *free_files;
static uint64_t last_serial;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* owner is 0 until there is a file. */
static _Atomic pid_t owner;

static void take_lock(void)
{
	pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
	pthread_mutex_unlock(&lock);
}

static void start_as_child(void)
{
	owner = (pid_t)SYS(getpid);
	for (struct file *file = all_files; file; file = file->next) {
		file->inherited = true;
		if (file->users && file->ops->forked)
			file->ops->forked(file);
	}
}

static void in_child(void)
{
	drop_lock();
	start_as_child();
}

bool table_is_in_use(void)
{
	return owner;
}

bool table_is_borrowed(void)
{
	return owner && owner != SYS(getpid);
}

void table_claim(void)
{
	if (table_is_borrowed()) {
		lock = UNLOCKED;
		start_as_child();
	}
}

static void add_files(void)
{
	char *memory = map_zeroes(FILES_AT_ONCE * FILE_ROOM);
	for (size_t i = 0; memory && i < FILES_AT_ONCE; i++) {
		struct file *file = (struct file *)(memory + i * FILE_ROOM);
		file->next = all_files;
		file->next_free = free_files;
		all_files = free_files = file;
	}
}

struct file *file_new(const struct file_ops *ops)
{
	pid_t none = 0;
	if (!owner && atomic_compare_exchange_strong(&owner, &none, (pid_t)SYS(getpid)))
		on_fork(take_lock, drop_lock, in_child);
	table_claim();

	take_lock();
	if (!free_files)
		add_files();
	struct file *file = free_files;
	if (file) {
		free_files = file->next_free;
		*file = (struct file){ .ops = ops, .serial = ++last_serial, .users = 1, .next = file->next };
		memset(file + 1, 0, FILE_ROOM - sizeof(*file));
	}
	drop_lock();
	return file;
}

struct file *file_at(int fd)
{
	if ((unsigned)fd >= PAGES * PAGE_FDS)
		return NULL;
	struct file *_Atomic *page = atomic_load_explicit(&pages[fd / PAGE_FDS], memory_order_acquire);
	return page ? atomic_load_explicit(&page[fd % PAGE_FDS], memory_order_acquire) : NULL;
}

void *file_peek(int fd, enum file_kind kind)
{
	struct file *file = file_at(fd);
	return file && file->ops->kind == kind ? file : NULL;
}

void *file_get(int fd, enum file_kind kind)
{
	take_lock();
	struct file *file = file_peek(fd, kind);
	if (file)
		file->users++;
	drop_lock();
	if (!file)
		errno = EBADF;
	return file;
}

bool file_retain(struct file *file, uint64_t serial)
{
	take_lock();
	bool lives = file->serial == serial && file->users > 0;
	file->users += lives;
	drop_lock();
	return lives;
}

void file_put(struct file *file)
{
	KEEP_ERRNO;
	if (!file)
		return;
	take_lock();
	bool ends = --file->users == 0;
	drop_lock();
	if (!ends)
		return;

	if (file->ops->release)
		file->ops->release(file);
	take_lock();
	file->next_free = free_files;
	free_files = file;
	drop_lock();
}

int file_bind(int fd, struct file *file)
{
	if (file_at(fd) == file || table_is_borrowed())
		return 0;
	if ((unsigned)fd >= PAGES * PAGE_FDS)
		return fail(EMFILE);

	take_lock();
	struct file *_Atomic *page = pages[fd / PAGE_FDS];
	if (!page)
		pages[fd / PAGE_FDS] = page = map_zeroes(PAGE_FDS * sizeof(*page));
	if (page && file)
		file->users++;
	struct file *old = page ? atomic_exchange(&page[fd % PAGE_FDS], file) : NULL;
	drop_lock();

	file_put(old);
	return page ? 0 : fail(ENOMEM);
}

int file_install(int fd, struct file *file)
{
	if (fd >= 0 && (file ? file_bind(fd, file) : fail(ENOMEM)) < 0) {
		close_quietly(fd);
		fd = -1;
	}
	file_put(file);
	return fd;
}

int file_copy(int from, int to)
{
	KEEP_ERRNO;
	struct file *file = file_at(from);
	if (file)
		file = file_get(from, file->ops->kind);
	int result = file_bind(to, file);
	file_put(file);
	return result;
}

int file_next_fd(unsigned first, unsigned last)
{
	for (unsigned fd = first; owner && fd <= last && fd < PAGES * PAGE_FDS; fd++) {
		if (!pages[fd / PAGE_FDS])
			fd |= PAGE_FDS - 1;
		else if (file_at((int)fd))
			return (int)fd;
	}
	return -1;
}
