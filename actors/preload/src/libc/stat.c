/* The stat family. libibverbs leaves out a device whose node is not the character device that it was told of. */
#include "libc.h"

#include <sys/sysmacros.h>

/* The parts of struct statx that change, which older headers lack. */
struct extended_status {
	uint32_t unused_first[7];
	uint16_t mode;
	uint64_t inode, size;
	uint64_t unused_second[10];
	uint32_t major, minor;
};

/* device_of is asked once the kernel has read the path. A kernel device's own node needs no help. */
static dev_t device_of(int dir, const char *path, const char *place, mode_t mode)
{
	if (S_ISCHR(mode) || S_ISLNK(mode))
		return 0;
	if (path && *path)
		return place == path ? 0 : view_device(place);
	const struct file *file = file_at(dir);
	return file ? file->device : 0;
}

static int show_device(int result, int dir, const char *path, const char *place, struct stat *out)
{
	dev_t device = result == 0 ? device_of(dir, path, place, out->st_mode) : 0;
	if (device) {
		out->st_mode = S_IFCHR | 0666;
		out->st_rdev = device;
		out->st_size = 0;
	}
	return result;
}

/* Before 2.33 glibc lacks the plain forms, but a program that looks them up finds ours. */
#define STAT(name, parameters, dir, path, flags, ...)                                                        \
	INTERPOSE(int, name, UNWRAP parameters)                                                              \
	{                                                                                                    \
		const char *given = path, *place = VIEW_AT(dir, given);                                      \
		if ((flags) & AT_EMPTY_PATH && is_hidden(dir))                                               \
			return fail(EBADF);                                                                  \
		int result = HAS_NEXT(name) ? NEXT(name)(__VA_ARGS__) : (int)SYS(newfstatat, dir, place, out, flags); \
		return show_device(result, dir, given, place, out);                                          \
	}

/* On 64-bit systems all of these have the same structure. */
#define STATS(stat, lstat, fstat, fstatat, version, ...)                                                              \
	STAT(stat, (__VA_ARGS__ const char *path, STATUS), AT_FDCWD, path, 0, UNWRAP version place, out)              \
	STAT(lstat, (__VA_ARGS__ const char *path, STATUS), AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, UNWRAP version place, out) \
	STAT(fstat, (__VA_ARGS__ int fd, STATUS), fd, "", AT_EMPTY_PATH, UNWRAP version fd, out)                      \
	STAT(fstatat, (__VA_ARGS__ int dir, const char *path, STATUS, int flags), dir, path, flags, UNWRAP version dir, place, out, flags)
#define STATUS struct stat *out

STATS(stat, lstat, fstat, fstatat, (), )
STATS(stat64, lstat64, fstat64, fstatat64, (), )
STATS(__xstat, __lxstat, __fxstat, __fxstatat, (version, ), int version, )
STATS(__xstat64, __lxstat64, __fxstat64, __fxstatat64, (version, ), int version, )

INTERPOSE(int, statx, int dir, const char *path, int flags, unsigned mask, struct extended_status *out)
{
	const char *place = VIEW_AT(dir, path);
	int result = HAS_NEXT(statx) ? NEXT(statx)(dir, place, flags, mask, out) : (int)SYS(statx, dir, place, flags, mask, out);
	dev_t device = result == 0 ? device_of(dir, path, place, out->mode) : 0;
	if (device) {
		out->mode = S_IFCHR | 0666;
		out->major = major(device);
		out->minor = minor(device);
		out->size = 0;
	}
	return result;
}
