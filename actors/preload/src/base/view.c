#include "view.h"

#include <sys/sysmacros.h>

#define DEVICE_DIR "/dev/infiniband"

/* Every path into the view has one of these words, so all other calls cost only this. */
bool view_may_hold(const char *path)
{
	/* The kernel answers the usual bad pointers with EFAULT. */
	if ((uintptr_t)path < 4096 || (intptr_t)path < 0)
		return false;
	for (; *path; path++)
		if (after(path, "infiniband") || after(path, "rdma_cm") || after(path, "uverbs") || after(path, "umad") || after(path, "counters/"))
			return true;
	return false;
}

static const char *below(const char *path, const char *dir)
{
	const char *rest = after(path, dir);
	return rest && (!*rest || *rest == '/') ? rest : NULL;
}

/* depth_in_view is 1 for a directory at the top of the view, 2 for what is in one, and otherwise 0. */
static int depth_in_view(const char *path)
{
	const char *rest = after(path, "/sys/class/infiniband") ?: below(path, "/sys/devices/virtual/infiniband") ?:
			   below(path, "/sys/class/misc/rdma_cm") ?: below(path, DEVICE_DIR);
	return !rest ? 0 : strchr(rest, '/') ? 2 : 1;
}

const char *view_name(const char *place)
{
	const char *root = environment()->root, *rest = *root ? after(place, root) : NULL;
	return rest && *rest == '/' ? rest : NULL;
}

char *view_rename(char *place)
{
	const char *name = place ? view_name(place) : NULL;
	return name ? memmove(place, name, strlen(name) + 1) : place;
}

/* name_directory writes the path from which a relative one starts. */
static bool name_directory(int dir, char *to)
{
	char link[40] = "/proc/thread-self/fd/";
	if (dir == AT_FDCWD)
		return SYS(getcwd, to, PATH_MAX) > 0 && *view_rename(to) == '/';
	write_decimal(link + strlen(link), (uint32_t)dir);
	long length = SYS(readlinkat, AT_FDCWD, link, to, PATH_MAX - 1);
	to[length < 0 ? 0 : length] = 0;
	return *view_rename(to) == '/';
}

/* Without a word from us, the program would only find that there are no devices. */
static bool view_is_usable(void)
{
	static atomic_bool checked;
	const char *root = environment()->root;
	if (checked)
		return *root;
	checked = true;
	if (!*root)
		COMPLAIN(ROOT_VARIABLE " is not set, so this program cannot see the devices; let it through, or start the program with `verbena run`");
	else if (SYS(faccessat, AT_FDCWD, root, F_OK) < 0)
		COMPLAIN("the devices' files at ", root, " are out of reach: ", strerror(errno),
			 "; keep the stack running, and that directory visible to this user in any chroot or mount namespace");
	return *root;
}

/*
 * The path is followed by name until it is inside the view. From there the
 * kernel must follow it, since it may pass through a link.
 */
const char *view_find(int dir, const char *path, char *room)
{
	KEEP_ERRNO;
	size_t root_length = strlen(environment()->root);
	char *name = room + root_length, *end = name;
	const char *rest = path;
	bool passed_view = false;

	if (*path != '/') {
		if (!name_directory(dir, name))
			return path;
		end += name[1] ? strlen(name) : 0;
	}
	if ((size_t)(end - name) + strlen(path) + 1 >= PATH_MAX)
		return path;
	for (*end = 0; rest[strspn(rest, "/")];) {
		rest += strspn(rest, "/");
		size_t length = strcspn(rest, "/");
		bool descends = false;
		if (below(rest, "..")) {
			end = strrchr(name, '/') ?: name;
		} else if (!below(rest, ".")) {
			*end++ = '/';
			end = mempcpy(end, rest, length);
			descends = true;
		}
		*end = 0;
		rest += length;
		passed_view |= depth_in_view(name) > 0;
		if (descends && depth_in_view(name) == 2)
			break;
	}
	if (!passed_view || !view_is_usable())
		return path;
	bool inside = depth_in_view(name) > 0;
	strcpy(end, end == name ? "/" : rest);
	return inside ? memcpy(room, environment()->root, root_length) : name;
}

/* numbered returns the device of a name such as uverbs3, or 0. */
static dev_t numbered(const char *name, const char *kind, uint32_t first_minor, uint32_t count)
{
	uint32_t number;
	const char *digits = after(name, kind), *end = digits ? read_decimal(digits, &number) : NULL;
	return end && !*end && number < count ? makedev(VERBS_MAJOR, first_minor + number) : 0;
}

dev_t view_device(const char *place)
{
	const char *name = view_name(place);
	if (!name || !(name = after(name, DEVICE_DIR "/")))
		return 0;
	if (strcmp(name, "rdma_cm") == 0)
		return makedev(CM_MAJOR, CM_MINOR);
	return numbered(name, "uverbs", VERBS_FIRST_MINOR, 1 << 16) ?: numbered(name, "umad", 0, VERBS_FIRST_MINOR);
}
