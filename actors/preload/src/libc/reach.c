/*
 * Warns of an RDMA program that the loader will start without this library.
 * `verbena run` does so for the first program, and this for those that follow.
 */
#include "libc.h"

#include <elf.h>
#include <sys/mman.h>

extern char **environ;

/* privilege_of says what makes the loader ignore LD_PRELOAD, if anything does. */
static const char *privilege_of(const char *path, const struct stat *status)
{
	long user = SYS(getuid);
	if (status->st_mode & S_ISUID ? status->st_uid != user : SYS(geteuid) != user)
		return "runs setuid";
	if (status->st_mode & S_ISGID && status->st_gid != SYS(getgid))
		return "is setgid";
	return user != 0 && SYS(getxattr, path, "security.capability") > 0 ? "has file capabilities" : NULL;
}

/* form_of says what about an executable keeps the library out, if anything does. */
static const char *form_of(int fd)
{
	Elf64_Ehdr header;
	Elf64_Phdr segments[16];
	if (SYS(pread64, fd, &header, sizeof(header)) != sizeof(header) || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
		return NULL;
	if (header.e_ident[EI_CLASS] != ELFCLASS64)
		return "is a 32-bit program";
	/* The interpreter's entry comes before those that are loaded. */
	long count = SYS(pread64, fd, segments, sizeof(segments), header.e_phoff) / (long)sizeof(*segments);
	for (long i = 0; i < count && i < header.e_phnum; i++)
		if (segments[i].p_type == PT_INTERP)
			return NULL;
	return "is statically linked";
}

static bool has_text(const void *file, size_t size, const char *text)
{
	return memmem(file, size, text, strlen(text));
}

/* Any other program must not notice us. One with the Go API needs no library. */
static bool uses_rdma_core(int fd, size_t size)
{
	void *file = (void *)SYS(mmap, NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
	if (file == MAP_FAILED)
		return false;
	bool uses = (has_text(file, size, "class/infiniband_verbs") || has_text(file, size, "libibverbs.so") || has_text(file, size, "librdmacm.so")) &&
		    !has_text(file, size, SOCKET_VARIABLE);
	SYS(munmap, file, size);
	return uses;
}

/* examine reports whether path is a program at all. */
static bool examine(const char *path)
{
	struct stat status;
	if (SYS(newfstatat, AT_FDCWD, path, &status) < 0 || !S_ISREG(status.st_mode) || !(status.st_mode & 0111))
		return false;
	int fd = (int)SYS(openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return true;
	const char *privilege = privilege_of(path, &status), *obstacle = privilege ?: form_of(fd);
	if (obstacle && uses_rdma_core(fd, (size_t)status.st_size))
		COMPLAIN("warning: ", path, " ", obstacle, ", so it will not see Verbena's devices; ",
			 privilege ? "run a copy without that privilege, which they do not need" : "use a 64-bit build that is linked dynamically");
	close_quietly(fd);
	return true;
}

void warn_if_out_of_reach(const char *program, bool searched)
{
	KEEP_ERRNO;
	if (!environment()->follows_exec)
		return;
	if (!searched || strchr(program, '/')) {
		examine(program);
		return;
	}
	char path[PATH_MAX];
	for (const char *dir = variable_in(environ, "PATH") ?: "/bin:/usr/bin";; dir++) {
		size_t length = strcspn(dir, ":");
		if (length + strlen(program) + sizeof("/") <= sizeof(path)) {
			strcpy(stpcpy(mempcpy(path, dir, length), length ? "/" : ""), program);
			if (examine(path))
				return;
		}
		if (!*(dir += length))
			return;
	}
}
