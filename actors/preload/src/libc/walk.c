/*
 * The calls that walk a tree, with calls inside the C library that cannot be
 * replaced. They are sent into the view, and the paths that they find get their
 * usual names back.
 */
#include "libc.h"

OURS(DIR *, opendir, const char *);
OURS(struct dirent *, readdir, DIR *);
OURS(int, closedir, DIR *);
OURS(int, stat, const char *, struct stat *);
OURS(int, lstat, const char *, struct stat *);
IMPORT(const char *, gnu_get_libc_version, void);

/* glibc's glob_t. musl's has the same size, and no use for the functions. */
struct matches {
	size_t count;
	char **paths;
	size_t first;
	int flags;
	int (*closedir)(DIR *);
	struct dirent *(*readdir)(DIR *);
	DIR *(*opendir)(const char *);
	int (*lstat)(const char *, struct stat *), (*stat)(const char *, struct stat *);
};

enum { GLOB_OWN_FUNCTIONS = 1 << 9 };

typedef int glob_function(const char *pattern, int flags, void *failed, struct matches *out);

/* With our functions, a pattern also finds the view from outside. */
static int match(glob_function *next, const char *pattern, int flags, void *failed, struct matches *out)
{
	if (!pattern || !out || flags & GLOB_OWN_FUNCTIONS || !(view_may_hold(pattern) || after(pattern, "/sys/") || after(pattern, "/dev/")))
		return next(pattern, flags, failed, out);
	if (!HAS_NEXT(gnu_get_libc_version)) {
		int result = next(VIEW(pattern), flags, failed, out);
		for (size_t i = 0; result == 0 && i < out->count; i++)
			view_rename(out->paths[out->first + i]);
		return result;
	}
	out->opendir = our_opendir;
	out->readdir = our_readdir;
	out->closedir = our_closedir;
	out->stat = our_stat;
	out->lstat = our_lstat;
	int result = next(pattern, flags | GLOB_OWN_FUNCTIONS, failed, out);
	out->flags &= ~GLOB_OWN_FUNCTIONS;
	return result;
}

CHANGED_IN_2_27(int, glob, (const char *pattern, int flags, void *failed, struct matches *out), match, pattern, flags, failed, out)
CHANGED_IN_2_27(int, glob64, (const char *pattern, int flags, void *failed, struct matches *out), match, pattern, flags, failed, out)

/* struct FTW. ftw's visitor takes one argument fewer, and does not mind another. */
struct position {
	int name_offset, level;
};

typedef int visitor(const char *path, const struct stat *status, int type, struct position *position);
typedef int walk_function(const char *path, visitor *visit, int descriptors, int flags);

static _Thread_local __attribute__((tls_model("initial-exec"))) visitor *programs_visitor;

static int visit_by_name(const char *place, const struct stat *status, int type, struct position *position)
{
	const char *name = view_name(place) ?: place;
	struct position shifted = { position ? position->name_offset - (int)(name - place) : 0, position ? position->level : 0 };
	return programs_visitor(name, status, type, &shifted);
}

static int visit_without_position(const char *place, const struct stat *status, int type, struct position *unset)
{
	(void)unset;
	return visit_by_name(place, status, type, NULL);
}

static int walk(walk_function *next, const char *path, visitor *visit, int descriptors, int flags, visitor *through)
{
	const char *place = VIEW(path);
	if (place == path)
		return next(path, visit, descriptors, flags);
	visitor *outer = programs_visitor;
	programs_visitor = visit;
	int result = next(place, through, descriptors, flags);
	programs_visitor = outer;
	return result;
}

#define WALK_PARAMETERS (const char *path, visitor *visit, int descriptors, int flags)
CHANGED(int, nftw, "GLIBC_2.3.3", WALK_PARAMETERS, walk, path, visit, descriptors, flags, visit_by_name)
CHANGED(int, nftw64, "GLIBC_2.3.3", WALK_PARAMETERS, walk, path, visit, descriptors, flags, visit_by_name)
ONE_VERSION(int, ftw, , , WALK_PARAMETERS, walk, path, visit, descriptors, flags, visit_without_position)
ONE_VERSION(int, ftw64, , , WALK_PARAMETERS, walk, path, visit, descriptors, flags, visit_without_position)

/* The beginnings of glibc's FTSENT and FTS. */
struct tree_entry {
	void *unused_first[6];
	char *path;
	int unused_second[2];
	unsigned short path_length;
};

struct tree {
	struct tree_entry *current;
	void *unused[3];
	char *path;
};

/* Other libraries have an fts with other structures, so they are left alone until it matters. */
static atomic_bool walks_view;

static struct tree *open_tree(struct tree *(*next)(char *const *, int, void *), char *const *paths, int options, void *order)
{
	size_t count = 0;
	bool concerns_view = false;
	for (; paths && paths[count]; count++)
		concerns_view |= view_may_hold(paths[count]);
	if (!concerns_view)
		return next(paths, options, order);

	char **places = alloca((count + 1) * sizeof(*places)), *room = alloca(VIEW_ROOM);
	for (size_t i = 0; i < count; i++) {
		const char *place = view_find(AT_FDCWD, paths[i], room);
		if (place != paths[i] && HAS_NEXT(gnu_get_libc_version))
			walks_view = true;
		places[i] = place == paths[i] ? paths[i] : strcpy(alloca(strlen(place) + 1), place);
	}
	places[count] = NULL;
	return next(places, options, order);
}

/* Every entry's path is the tree's one buffer. The program is shown the end of it, until its next call. */
static void show_name(struct tree *tree)
{
	char *name = walks_view ? (char *)view_name(tree->path) : NULL;
	if (name && tree->current->path == tree->path) {
		tree->current->path = name;
		tree->current->path_length -= (unsigned short)(name - tree->path);
	}
}

static void show_place(struct tree *tree)
{
	size_t root_length = walks_view && tree && tree->current ? strlen(environment()->root) : 0;
	if (root_length && tree->current->path == tree->path + root_length) {
		tree->current->path = tree->path;
		tree->current->path_length += (unsigned short)root_length;
	}
}

#define TREE(fts)                                                                      \
	INTERPOSE(struct tree *, fts##_open, char *const *paths, int options, void *order) \
	{                                                                              \
		return open_tree(NEXT(fts##_open), paths, options, order);             \
	}                                                                              \
	INTERPOSE(struct tree_entry *, fts##_read, struct tree *tree)                  \
	{                                                                              \
		show_place(tree);                                                      \
		struct tree_entry *entry = NEXT(fts##_read)(tree);                     \
		if (entry)                                                             \
			show_name(tree);                                               \
		return entry;                                                          \
	}                                                                              \
	INTERPOSE(struct tree_entry *, fts##_children, struct tree *tree, int options) \
	{                                                                              \
		show_place(tree);                                                      \
		return NEXT(fts##_children)(tree, options);                            \
	}
TREE(fts)
TREE(fts64)
