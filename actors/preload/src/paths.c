/*
 * The calls that take a path, and the stat family. RDMA's parts of /sys and
 * /dev are redirected into a tree of ordinary files that the stack writes.
 * There, a kernel device's files are links to the real ones.
 */
#include "preload.h"

#include <dirent.h>
#include <glob.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

#define DEVICE_DIR "/dev/infiniband"
#define CM_DEVICE makedev(10, 58)

static char socket_path[PATH_MAX], root[PATH_MAX / 2];

/* Copied, because programs clear their environment and overwrite it. */
static void read_environment(void)
{
	const char *socket = getenv("VERBENA_SOCKET"), *view = getenv("VERBENA_ROOT");
	if (socket && *socket && view && strlen(view) < sizeof(root)) {
		snprintf(socket_path, sizeof(socket_path), "%s", socket);
		strcpy(root, view);
	}
}

const char *stack_socket(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, read_environment);
	return *socket_path ? socket_path : NULL;
}

__attribute__((constructor)) static void read_environment_early(void)
{
	stack_socket();
}

/* after returns what follows prefix in path, where a run of slashes counts as one. */
static const char *after(const char *path, const char *prefix)
{
	for (; path && *prefix; prefix++) {
		if (*path++ != *prefix)
			return NULL;
		while (*prefix == '/' && *path == '/')
			path++;
	}
	return path;
}

static bool is_ours(const char *path)
{
	return (after(path, "/sys/class/infiniband") || after(path, "/sys/class/misc/rdma_cm") || after(path, DEVICE_DIR)) &&
	       stack_socket();
}

static const char *join(char *room, const char *path)
{
	return strcat(strcpy(room, root), path);
}

/* The room is taken only when needed: signal handlers run on small stacks. */
#define REDIRECT(path) (is_ours(path) && strlen(path) < PATH_MAX ? join(alloca(strlen(root) + strlen(path) + 1), path) : (path))

/* numbered returns the device of a name such as uverbs3, or 0. */
static dev_t numbered(const char *name, const char *kind, unsigned first_minor, unsigned count)
{
	const char *digits = after(name, kind);
	char *end;
	if (!digits || *digits < '0' || *digits > '9')
		return 0;
	unsigned long number = strtoul(digits, &end, 10);
	return !*end && number < count ? makedev(VERBS_MAJOR, first_minor + number) : 0;
}

/* device_of returns the device number that a path names, or 0. */
static dev_t device_of(const char *path)
{
	const char *name = after(path, DEVICE_DIR "/");
	if (!name || !stack_socket())
		return 0;
	if (strcmp(name, "rdma_cm") == 0)
		return CM_DEVICE;
	return numbered(name, "uverbs", VERBS_FIRST_MINOR, 1 << 16) ?: numbered(name, "umad", 0, VERBS_FIRST_MINOR);
}

static dev_t device_at(int fd, const char *path)
{
	if (path && *path)
		return device_of(path);
	const struct file *file = file_peek(fd);
	if (!file || file->kind == FILE_COMPLETION_CHANNEL)
		return 0;
	if (file->kind == FILE_UMAD)
		return makedev(VERBS_MAJOR, file->handle);
	return file->kind == FILE_VERBS ? makedev(VERBS_MAJOR, VERBS_FIRST_MINOR + file->handle) : CM_DEVICE;
}

static bool is_kernels(mode_t mode)
{
	return S_ISCHR(mode) || S_ISLNK(mode);
}

static int open_device(const char *path, int flags)
{
	dev_t device = device_of(path);
	const char *node = REDIRECT(path);
	char target;
	if (NEXT(readlink)(node, &target, 1) > 0)
		return NEXT(open)(node, flags, 0);
	if (NEXT(access)(node, F_OK) < 0)
		return -1;
	if (device == CM_DEVICE)
		return cm_open(flags);
	return minor(device) < VERBS_FIRST_MINOR ? umad_open(node, flags) : verbs_open(minor(device) - VERBS_FIRST_MINOR);
}

#define OPEN(name, parameters, ...)                                             \
	EXPORT int name parameters;                                             \
	EXPORT int name parameters                                              \
	{                                                                       \
		if (device_of(path) && !(flags & O_PATH))                       \
			return open_device(path, flags);                        \
		return NEXT(name)(__VA_ARGS__);                                 \
	}

#define MODE                                                                    \
	({                                                                      \
		va_list rest;                                                   \
		va_start(rest, flags);                                          \
		mode_t mode = flags & (O_CREAT | __O_TMPFILE) ? va_arg(rest, mode_t) : 0; \
		va_end(rest);                                                   \
		mode;                                                           \
	})

OPEN(open, (const char *path, int flags, ...), REDIRECT(path), flags, MODE)
OPEN(open64, (const char *path, int flags, ...), REDIRECT(path), flags, MODE)
OPEN(openat, (int dir, const char *path, int flags, ...), dir, REDIRECT(path), flags, MODE)
OPEN(openat64, (int dir, const char *path, int flags, ...), dir, REDIRECT(path), flags, MODE)
OPEN(__open_2, (const char *path, int flags), REDIRECT(path), flags)
OPEN(__open64_2, (const char *path, int flags), REDIRECT(path), flags)
OPEN(__openat_2, (int dir, const char *path, int flags), dir, REDIRECT(path), flags)
OPEN(__openat64_2, (int dir, const char *path, int flags), dir, REDIRECT(path), flags)

/* libibverbs leaves out a device whose node is not the character device that sysfs names. */
#define STAT(name, parameters, device_number, ...)              \
	EXPORT int name parameters;                             \
	EXPORT int name parameters                              \
	{                                                       \
		int result = NEXT(name)(__VA_ARGS__);           \
		dev_t device = result == 0 ? device_number : 0; \
		if (device && !is_kernels(out->st_mode)) {      \
			out->st_mode = S_IFCHR | 0666;          \
			out->st_rdev = device;                  \
			out->st_size = 0;                       \
		}                                               \
		return result;                                  \
	}

/* The __x forms are what programs built before glibc 2.33 call. */
#define STATS(suffix)                                                                                                     \
	STAT(stat##suffix, (const char *path, struct stat##suffix *out), device_of(path), REDIRECT(path), out)            \
	STAT(lstat##suffix, (const char *path, struct stat##suffix *out), device_of(path), REDIRECT(path), out)           \
	STAT(fstat##suffix, (int fd, struct stat##suffix *out), device_at(fd, NULL), fd, out)                             \
	STAT(fstatat##suffix, (int dir, const char *path, struct stat##suffix *out, int flags), device_at(dir, path), dir, \
	     REDIRECT(path), out, flags)                                                                                  \
	OLD_STAT(__xstat##suffix, (int version, const char *path, struct stat##suffix *out), stat##suffix(path, out))     \
	OLD_STAT(__lxstat##suffix, (int version, const char *path, struct stat##suffix *out), lstat##suffix(path, out))   \
	OLD_STAT(__fxstat##suffix, (int version, int fd, struct stat##suffix *out), fstat##suffix(fd, out))               \
	OLD_STAT(__fxstatat##suffix, (int version, int dir, const char *path, struct stat##suffix *out, int flags),       \
		 fstatat##suffix(dir, path, out, flags))

/* On 64-bit systems there has only ever been one version. */
#define OLD_STAT(name, parameters, call) \
	EXPORT int name parameters;      \
	EXPORT int name parameters       \
	{                                \
		(void)version;           \
		return call;             \
	}

STATS()
STATS(64)

EXPORT int statx(int dir, const char *path, int flags, unsigned mask, struct statx *out)
{
	int result = NEXT(statx)(dir, REDIRECT(path), flags, mask, out);
	dev_t device = result == 0 ? device_at(dir, path) : 0;
	if (device && !is_kernels(out->stx_mode)) {
		out->stx_mode = S_IFCHR | 0666;
		out->stx_rdev_major = major(device);
		out->stx_rdev_minor = minor(device);
		out->stx_size = 0;
	}
	return result;
}

#define FORWARD(type, name, parameters, ...)    \
	EXPORT type name parameters;            \
	EXPORT type name parameters             \
	{                                       \
		return NEXT(name)(__VA_ARGS__); \
	}

/* The files behind device nodes are read-only, and the nodes are not. */
#define RIGHTS (device_of(path) ? rights & ~W_OK : rights)

#define SCANDIR(name, entry)                                                                                   \
	FORWARD(int, name,                                                                                     \
		(const char *path, struct entry ***list, int (*keep)(const struct entry *),                    \
		 int (*order)(const struct entry **, const struct entry **)),                                  \
		REDIRECT(path), list, keep, order)

FORWARD(int, access, (const char *path, int rights), REDIRECT(path), RIGHTS)
FORWARD(int, faccessat, (int dir, const char *path, int rights, int flags), dir, REDIRECT(path), RIGHTS, flags)
FORWARD(FILE *, fopen, (const char *path, const char *mode), REDIRECT(path), mode)
FORWARD(FILE *, fopen64, (const char *path, const char *mode), REDIRECT(path), mode)
FORWARD(DIR *, opendir, (const char *path), REDIRECT(path))
FORWARD(ssize_t, readlink, (const char *path, char *target, size_t room), REDIRECT(path), target, room)
FORWARD(char *, realpath, (const char *path, char *resolved), REDIRECT(path), resolved)
FORWARD(char *, __realpath_chk, (const char *path, char *resolved, size_t room), REDIRECT(path), resolved, room)
FORWARD(char *, canonicalize_file_name, (const char *path), REDIRECT(path))
FORWARD(ssize_t, readlinkat, (int dir, const char *path, char *target, size_t room), dir, REDIRECT(path), target, room)
FORWARD(int, euidaccess, (const char *path, int rights), REDIRECT(path), RIGHTS)
FORWARD(int, eaccess, (const char *path, int rights), REDIRECT(path), RIGHTS)
FORWARD(int, chdir, (const char *path), REDIRECT(path))
FORWARD(int, statfs, (const char *path, struct statfs *out), REDIRECT(path), out)
FORWARD(int, statfs64, (const char *path, struct statfs64 *out), REDIRECT(path), out)
FORWARD(int, statvfs, (const char *path, struct statvfs *out), REDIRECT(path), out)
FORWARD(int, statvfs64, (const char *path, struct statvfs64 *out), REDIRECT(path), out)
FORWARD(ssize_t, getxattr, (const char *path, const char *key, void *value, size_t room), REDIRECT(path), key, value, room)
FORWARD(ssize_t, lgetxattr, (const char *path, const char *key, void *value, size_t room), REDIRECT(path), key, value, room)
FORWARD(ssize_t, listxattr, (const char *path, char *keys, size_t room), REDIRECT(path), keys, room)
FORWARD(ssize_t, llistxattr, (const char *path, char *keys, size_t room), REDIRECT(path), keys, room)
SCANDIR(scandir, dirent)
SCANDIR(scandir64, dirent64)

static void *open_directory(const char *path)
{
	return opendir(path);
}

static void close_directory(void *dir)
{
	closedir(dir);
}

/* glob is given our functions, and not another pattern, so that it finds the names that were asked for. */
#define GLOB(suffix)                                                                                             \
	static struct dirent##suffix *read_directory##suffix(void *dir)                                          \
	{                                                                                                        \
		return readdir##suffix(dir);                                                                     \
	}                                                                                                        \
	EXPORT int glob##suffix(const char *pattern, int flags, int (*failed)(const char *, int), glob##suffix##_t *out) \
	{                                                                                                        \
		if (is_ours(pattern) && !(flags & GLOB_ALTDIRFUNC)) {                                            \
			flags |= GLOB_ALTDIRFUNC;                                                                \
			out->gl_opendir = open_directory;                                                        \
			out->gl_readdir = read_directory##suffix;                                                \
			out->gl_closedir = close_directory;                                                      \
			out->gl_stat = stat##suffix;                                                             \
			out->gl_lstat = lstat##suffix;                                                           \
		}                                                                                                \
		return NEXT(glob##suffix)(pattern, flags, failed, out);                                          \
	}
GLOB()
GLOB(64)
