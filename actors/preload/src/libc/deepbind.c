/*
 * A library that is loaded with RTLD_DEEPBIND looks in its own dependencies
 * first, and so finds the C library before us. Dropping the flag would change
 * what else it finds, so the C library's symbol table is made to name our functions.
 */
#include "libc.h"

#include <sys/mman.h>

enum { LAZY = 1 };

IMPORT(void *, dlopen, const char *, int);
IMPORT(void, pthread_create, void);

/* Before glibc 2.34 the C library is in several parts. */
static bool is_libc(const struct object *o)
{
	return after(o->soname, "libc.so.") || after(o->soname, "libpthread.so.") || after(o->soname, "libdl.so.");
}

/* A function between ours and libc's may yet look libc's up, and must not be led back to ours. */
static bool leads_to_libc(const struct symbol *s)
{
	for (const struct link_map *map = own_map()->l_next; map; map = map->l_next) {
		struct object o;
		object_describe(map, &o);
		if (object_definition(&o, s->name, SIZE_MAX, s->version))
			return is_libc(&o);
	}
	return false;
}

/* The table lies in the first segment, which in some builds has the code too. */
static bool protect_table(const struct object *o, int more_rights)
{
	const Elf64_Ehdr *header = (const Elf64_Ehdr *)o->base;
	const Elf64_Phdr *segment = (const Elf64_Phdr *)(o->base + header->e_phoff);
	while (segment->p_type != PT_LOAD)
		segment++;
	return (uintptr_t)o->symbols < o->base + segment->p_memsz &&
	       SYS(mprotect, o->base, segment->p_memsz, PROT_READ | (segment->p_flags & PF_X ? PROT_EXEC : 0) | more_rights) == 0;
}

void deepbind_prepare(void)
{
	static bool done;
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	KEEP_ERRNO;

	/* An older libpthread has an open and a write of its own, and libibverbs would bring it in. */
	if (!HAS_NEXT(pthread_create))
		NEXT(dlopen)("libpthread.so.0", LAZY);
	pthread_mutex_lock(&lock);
	if (!done)
		symbols_resolve();
	for (const struct link_map *map = own_map()->l_next; map && !done; map = map->l_next) {
		struct object o;
		object_describe(map, &o);
		if (!is_libc(&o))
			continue;
		if (!protect_table(&o, PROT_WRITE)) {
			COMPLAIN("a library that is loaded with RTLD_DEEPBIND will not see the devices; load libibverbs without that flag first");
			break;
		}
		for (struct symbol *s = __start_verbena_symbols; s < __stop_verbena_symbols; s++) {
			Elf64_Sym *libcs = s->ours && leads_to_libc(s) ? object_definition(&o, s->name, SIZE_MAX, s->version) : NULL;
			if (libcs && ELF64_ST_TYPE(libcs->st_info) == STT_FUNC)
				libcs->st_value = (uintptr_t)s->ours - o.base;
		}
		protect_table(&o, 0);
	}
	done = true;
	pthread_mutex_unlock(&lock);
}
