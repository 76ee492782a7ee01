/* The other calls that take or return one path. */
#include "libc.h"

/* The files behind device nodes are read-only, and the nodes are not. */
#define ACCESS(name, parameters, dir, ...)                      \
	INTERPOSE(int, name, UNWRAP parameters)                 \
	{                                                       \
		const char *place = VIEW_AT(dir, path);         \
		if (place != path && view_device(place))        \
			rights &= ~W_OK;                        \
		return NEXT(name)(__VA_ARGS__);                 \
	}

ACCESS(access, (const char *path, int rights), AT_FDCWD, place, rights)
ACCESS(eaccess, (const char *path, int rights), AT_FDCWD, place, rights)
ACCESS(euidaccess, (const char *path, int rights), AT_FDCWD, place, rights)
ACCESS(faccessat, (int dir, const char *path, int rights, int flags), dir, dir, place, rights, flags)

FORWARD(ssize_t, readlink, (const char *path, char *to, size_t room), VIEW(path), to, room)
FORWARD(ssize_t, readlinkat, (int dir, const char *path, char *to, size_t room), dir, VIEW_AT(dir, path), to, room)
FORWARD(ssize_t, __readlink_chk, (const char *path, char *to, size_t room, size_t bound), VIEW(path), to, room, bound)
FORWARD(ssize_t, __readlinkat_chk, (int dir, const char *path, char *to, size_t room, size_t bound), dir, VIEW_AT(dir, path), to, room, bound)

FORWARD(int, chdir, (const char *path), VIEW(path))
FORWARD(int, posix_spawn_file_actions_addchdir_np, (void *actions, const char *path), actions, VIEW(path))
FORWARD(int, statfs, (const char *path, void *out), VIEW(path), out)
FORWARD(int, statfs64, (const char *path, void *out), VIEW(path), out)
FORWARD(int, statvfs, (const char *path, void *out), VIEW(path), out)
FORWARD(int, statvfs64, (const char *path, void *out), VIEW(path), out)
FORWARD(long, pathconf, (const char *path, int name), VIEW(path), name)
FORWARD(ssize_t, getxattr, (const char *path, const char *key, void *value, size_t room), VIEW(path), key, value, room)
FORWARD(ssize_t, lgetxattr, (const char *path, const char *key, void *value, size_t room), VIEW(path), key, value, room)
FORWARD(ssize_t, listxattr, (const char *path, char *keys, size_t room), VIEW(path), keys, room)
FORWARD(ssize_t, llistxattr, (const char *path, char *keys, size_t room), VIEW(path), keys, room)
FORWARD(int, inotify_add_watch, (int fd, const char *path, uint32_t mask), fd, VIEW(path), mask)
FORWARD(int, fanotify_mark, (int fd, unsigned flags, uint64_t mask, int dir, const char *path), fd, flags, mask, dir, VIEW_AT(dir, path))
FORWARD(int, name_to_handle_at, (int dir, const char *path, void *handle, int *mount, int flags), dir, VIEW_AT(dir, path), handle, mount, flags)

/* These give back a path, which must be the one that the program knows. */
#define RENAMING(name, parameters, ...)                        \
	INTERPOSE(char *, name, UNWRAP parameters)             \
	{                                                      \
		return view_rename(NEXT(name)(__VA_ARGS__));   \
	}

RENAMING(getcwd, (char *to, size_t room), to, room)
RENAMING(__getcwd_chk, (char *to, size_t room, size_t bound), to, room, bound)
RENAMING(get_current_dir_name, (void), )
RENAMING(canonicalize_file_name, (const char *path), VIEW(path))
RENAMING(__realpath_chk, (const char *path, char *to, size_t room), VIEW(path), to, room)

static char *resolve(char *(*next)(const char *, char *), const char *path, char *to)
{
	return view_rename(next(VIEW(path), to));
}

CHANGED(char *, realpath, "GLIBC_2.3", (const char *path, char *to), resolve, path, to)
