/*
 * The view is a tree of ordinary files that the stack writes, and that stands
 * in for RDMA's parts of /sys and /dev. In it, a kernel device's files are
 * links to the real ones.
 */
#ifndef VERBENA_VIEW_H
#define VERBENA_VIEW_H

#include "environment.h"

#include <alloca.h>
#include <limits.h>

enum { VIEW_ROOM = LONGEST_ROOT + PATH_MAX + 1 };

/*
 * VIEW_AT returns path, or its place in the view, which lasts until the caller
 * returns. The room is taken only when needed: signal handlers have small stacks.
 */
#define VIEW_AT(dir, path) (view_may_hold(path) ? view_find(dir, path, alloca(VIEW_ROOM)) : (path))
#define VIEW(path) VIEW_AT(AT_FDCWD, path)

bool view_may_hold(const char *path);
const char *view_find(int dir, const char *path, char *room);

/* view_name returns what programs call a place in the view, or NULL for any other path. */
const char *view_name(const char *place);
/* view_rename replaces a place in the view by that name. It returns its argument, which may be NULL. */
char *view_rename(char *place);
/* view_device returns the number of the device that a place stands for, or 0. */
dev_t view_device(const char *place);

#endif
