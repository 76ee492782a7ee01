/*
 * The loader's list of objects, and their symbol tables. They are read directly
 * because dlsym takes the loader's lock, clears dlerror, allocates, and before
 * glibc 2.36 picks a function's oldest version. This code calls nothing, so it
 * may run in a signal handler, or while a sanitizer is still starting.
 */
#ifndef VERBENA_OBJECTS_H
#define VERBENA_OBJECTS_H

#include "base.h"

#include <link.h>

struct object {
	uintptr_t base;
	Elf64_Sym *symbols;
	const char *strings, *soname;
	const uint32_t *gnu_hash, *hash;
	const uint16_t *versions;
	const Elf64_Verdef *definitions;
};

/* own_map is this library's entry. The objects whose symbols it hides follow it. */
const struct link_map *own_map(void);
void object_describe(const struct link_map *map, struct object *o);
/*
 * object_definition finds the first length bytes of a name in a version, or with NULL
 * in the default one. Failing that it takes any, since __xstat and others have no default.
 */
Elf64_Sym *object_definition(const struct object *o, const char *name, size_t length, const char *version);

#endif
