/* Every way to a path finds the devices' files, under their usual names. It needs no rdma-core. */
#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <spawn.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "../../testdata/check.h"

#define CLASS "/sys/class/infiniband"
#define NODE_TYPE CLASS "/vb0/node_type"
/* As on Linux, the entries of CLASS are links to here. */
#define DEVICES "/sys/devices/virtual/infiniband"

static void is_node_type(int fd)
{
	char text[16] = { 0 };
	CHECK(read(fd, text, sizeof(text) - 1) > 0);
	OK(strcmp(text, "1: CA\n"));
	OK(close(fd));
}

CASE(other_spellings)
{
	const char *spellings[] = {
		"//sys/./class//infiniband/vb0/node_type", "/sys/class/net/../infiniband/./vb0/node_type",
		"/sys/class/infiniband_verbs/../infiniband/vb0/ports/../node_type", "/../sys/class/infiniband/vb0/node_type",
	};
	for (size_t i = 0; i < COUNT(spellings); i++)
		is_node_type(open(spellings[i], O_RDONLY));
	OK(access(CLASS "/../net", F_OK));
	OK(access("/dev/infiniband/../null", F_OK));
	REFUSED(access(NODE_TYPE "/", F_OK) < 0, ENOTDIR);
	REFUSED(access("/dev/infiniband2", F_OK) < 0, ENOENT);
}

CASE(relative_paths)
{
	char here[PATH_MAX];
	struct stat status;
	is_node_type(openat(open("/sys/class", O_PATH), "infiniband/vb0/node_type", O_RDONLY));
	OK(chdir("/sys"));
	is_node_type(open("class/infiniband/vb0/node_type", O_RDONLY));
	OK(chdir("class/infiniband/vb0"));
	OK(strcmp(CHECK(getcwd(here, sizeof(here))), DEVICES "/vb0"));
	is_node_type(open("node_type", O_RDONLY));
	OK(chdir("/dev/infiniband"));
	OK(stat("uverbs1", &status));
	CHECK(S_ISCHR(status.st_mode));
	OK(fstat(open("rdma_cm", O_RDWR), &status));
	CHECK(S_ISCHR(status.st_mode));
}

CASE(paths_that_come_back)
{
	char room[PATH_MAX];
	OK(strcmp(CHECK(realpath(CLASS "/vb0/ports/..", NULL)), DEVICES "/vb0"));
	OK(strcmp(CHECK(realpath("/dev/infiniband/umad0", room)), "/dev/infiniband/umad0"));
	OK(strcmp(CHECK(realpath("/dev/.", NULL)), "/dev"));
}

CASE(rarer_calls)
{
	char target[8];
	volatile size_t room = sizeof(target);
	REFUSED(readlink(NODE_TYPE, target, room) < 0, EINVAL);
	REFUSED(readlinkat(AT_FDCWD, NODE_TYPE, target, room) < 0, EINVAL);
	CHECK(inotify_add_watch(inotify_init(), "/dev/infiniband", IN_CREATE) >= 0);
	is_node_type(dup(fileno(CHECK(freopen(NODE_TYPE, "r", stdin)))));
	is_node_type((int)syscall(SYS_openat, AT_FDCWD, NODE_TYPE, O_RDONLY));
	OK(syscall(SYS_faccessat, AT_FDCWD, NODE_TYPE, R_OK));
	CHECK(pathconf(CLASS, _PC_NAME_MAX) > 0);
	OK(fclose(CHECK(fopen("/dev/infiniband/uverbs0", "r+"))));
}

CASE(a_spawned_programs_input)
{
	posix_spawn_file_actions_t actions;
	pid_t child;
	int status;
	OK(posix_spawn_file_actions_init(&actions));
	OK(posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, NODE_TYPE, O_RDONLY, 0));
	OK(posix_spawnp(&child, "grep", &actions, NULL, (char *[]){ "grep", "-q", "CA", NULL }, environ));
	EQUAL(waitpid(child, &status, 0), child);
	OK(status);
}

static int count_entries(DIR *dir, const char *name)
{
	int count = 0;
	for (struct dirent *entry; (entry = readdir(dir));)
		count += strcmp(entry->d_name, name) == 0;
	return count;
}

CASE(parents_list_them)
{
	DIR *dir = CHECK(opendir("/sys/class"));
	EQUAL(count_entries(dir, "infiniband_verbs"), 1);
	rewinddir(dir);
	EQUAL(count_entries(dir, "infiniband"), 1);
	rewinddir(dir);
	EQUAL(count_entries(dir, "net"), 1);
	OK(closedir(dir));
	EQUAL(count_entries(CHECK(opendir("/sys/devices/virtual")), "infiniband"), 1);
	EQUAL(count_entries(CHECK(opendir("/")), "infiniband"), 0);
	EQUAL(count_entries(CHECK(fdopendir(open("/dev", O_RDONLY))), "infiniband"), 1);
}

static void matches_once(const char *pattern, const char *want)
{
	glob_t found;
	OK(glob(pattern, 0, NULL, &found));
	EQUAL(found.gl_pathc, 1);
	OK(strcmp(found.gl_pathv[0], want));
	globfree(&found);
}

static int visited;

static int visit_plainly(const char *path, const struct stat *status, int type)
{
	visited += strcmp(path, DEVICES "/vb0/node_type") == 0 && type == FTW_F && S_ISREG(status->st_mode);
	return 0;
}

static int visit(const char *path, const struct stat *status, int type, struct FTW *position)
{
	CHECK(path + position->base == strrchr(path, '/') + 1);
	return visit_plainly(path, status, type);
}

CASE(walking)
{
	OK(nftw(DEVICES, visit, 4, FTW_PHYS));
	OK(ftw(DEVICES, visit_plainly, 4));
	EQUAL(visited, 2);
	matches_once(CLASS "/*0/node_t*", NODE_TYPE);
}

#ifdef __GLIBC__
#include <fts.h>

CASE(glibcs_own_calls)
{
	struct dirent **entries;
	EQUAL(scandirat(open("/sys", O_PATH), "class/infiniband", &entries, NULL, NULL), 4);
	OK(strcmp(CHECK(canonicalize_file_name(CLASS "/")), CLASS));
	matches_once("/sys/class/*/vb0", CLASS "/vb0");
	matches_once("/dev/inf*/rdma*", "/dev/infiniband/rdma_cm");

	for (int options = FTS_PHYSICAL; options <= (FTS_PHYSICAL | FTS_NOCHDIR); options += FTS_NOCHDIR) {
		FTS *tree = CHECK(fts_open((char *[]){ "/dev/null", DEVICES, "/dev/zero", NULL }, options, NULL));
		visited = 0;
		for (FTSENT *entry; (entry = fts_read(tree));) {
			EQUAL(entry->fts_pathlen, strlen(entry->fts_path));
			OK(access(entry->fts_accpath, F_OK));
			visited += strcmp(entry->fts_path, DEVICES "/vb0/node_type") == 0 || strcmp(entry->fts_path, "/dev/zero") == 0;
		}
		EQUAL(visited, 2);
		OK(fts_close(tree));
	}
}
#endif
