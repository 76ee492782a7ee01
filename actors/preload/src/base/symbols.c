/*
 * Symbols are looked up in the loader's list of objects, and not with dlsym.
 * That takes the loader's lock, clears dlerror, allocates, and before glibc
 * 2.36 picks a function's oldest version. This code calls nothing, so it may
 * run in a signal handler, or while a sanitizer is still starting.
 */
#include "symbols.h"

#include <link.h>
#include <sys/mman.h>

enum { VERSION_HIDDEN = 0x8000, VERSION_NONE = 1 };

extern struct symbol __start_verbena_symbols[] __attribute__((visibility("hidden")));
extern struct symbol __stop_verbena_symbols[] __attribute__((visibility("hidden")));
extern Elf64_Dyn own_dynamic[] __asm__("_DYNAMIC") __attribute__((visibility("hidden")));
/* Where glibc and musl keep the list for debuggers. */
extern struct r_debug glibc_debug __asm__("_r_debug") __attribute__((weak, visibility("default")));
extern struct r_debug *musl_debug __asm__("_dl_debug_addr") __attribute__((weak, visibility("default")));

struct object {
	uintptr_t base;
	Elf64_Sym *symbols;
	const char *strings, *soname;
	const uint32_t *gnu_hash, *hash;
	const uint16_t *versions;
	const Elf64_Verdef *definitions;
};

static const struct link_map *own_map(void)
{
	const struct link_map *map = &glibc_debug ? glibc_debug.r_map : musl_debug->r_map;
	while (map->l_ld != own_dynamic)
		map = map->l_next;
	return map;
}

const char *own_path(void)
{
	return own_map()->l_name;
}

uintptr_t own_base(void)
{
	return own_map()->l_addr;
}

static void *table_of(const struct link_map *map, Elf64_Sxword tag)
{
	for (const Elf64_Dyn *entry = map->l_ld; entry && entry->d_tag != DT_NULL; entry++)
		/* glibc has added the base to some of these, and musl to none. */
		if (entry->d_tag == tag)
			return (void *)(entry->d_un.d_ptr + (entry->d_un.d_ptr < map->l_addr ? map->l_addr : 0));
	return NULL;
}

static void describe(const struct link_map *map, struct object *o)
{
	const char *soname = table_of(map, DT_SONAME);
	o->base = map->l_addr;
	o->symbols = table_of(map, DT_SYMTAB);
	o->strings = table_of(map, DT_STRTAB);
	o->soname = soname ? o->strings + ((uintptr_t)soname - o->base) : "";
	o->gnu_hash = table_of(map, DT_GNU_HASH);
	o->hash = table_of(map, DT_HASH);
	o->versions = table_of(map, DT_VERSYM);
	o->definitions = table_of(map, DT_VERDEF);
}

/* is_named compares with the first length bytes of name. */
static bool is_named(const char *text, const char *name, size_t length)
{
	for (; length > 0 && *name && *text == *name; length--)
		text++, name++;
	return !*text && (!length || !*name);
}

static bool has_version(const struct object *o, uint32_t index, const char *wanted)
{
	uint16_t version = o->versions ? o->versions[index] : VERSION_NONE;
	if (!wanted || version <= VERSION_NONE)
		return !(version & VERSION_HIDDEN);
	for (const char *at = (const char *)o->definitions; at;) {
		const Elf64_Verdef *definition = (const Elf64_Verdef *)at;
		if (definition->vd_ndx == (version & ~VERSION_HIDDEN))
			return is_named(o->strings + ((const Elf64_Verdaux *)(at + definition->vd_aux))->vda_name, wanted, SIZE_MAX);
		at = definition->vd_next ? at + definition->vd_next : NULL;
	}
	return false;
}

/* candidate returns the symbol that follows index among those that may have the name, or 0. */
static uint32_t candidate(const struct object *o, const char *name, size_t length, uint32_t index)
{
	if (!o->gnu_hash)
		return o->hash && index + 1 < o->hash[1] ? index + 1 : 0;
	uint32_t bucket_count = o->gnu_hash[0], first = o->gnu_hash[1], hash = 5381;
	const uint32_t *buckets = o->gnu_hash + 4 + 2 * o->gnu_hash[2];
	if (index)
		return buckets[bucket_count + index - first] & 1 ? 0 : index + 1;
	for (; length > 0 && *name; length--)
		hash = hash * 33 + (unsigned char)*name++;
	return bucket_count ? buckets[hash % bucket_count] : 0;
}

/* definition falls back to any version, since __xstat and others have no default one. */
static Elf64_Sym *definition(const struct object *o, const struct symbol *s, size_t length)
{
	Elf64_Sym *found = NULL;
	for (uint32_t i = 0; (i = candidate(o, s->name, length, i));) {
		if (o->symbols[i].st_shndx == SHN_UNDEF || !is_named(o->strings + o->symbols[i].st_name, s->name, length))
			continue;
		found = &o->symbols[i];
		if (has_version(o, i, s->version))
			break;
	}
	return found;
}

static void resolve_in(const struct object *o, struct symbol *s, size_t length)
{
	const Elf64_Sym *found = s->next ? NULL : definition(o, s, length);
	if (!found)
		return;
	void *address = (void *)(o->base + found->st_value);
	s->next = ELF64_ST_TYPE(found->st_info) == STT_GNU_IFUNC ? ((void *(*)(void))address)() : address;
}

/* musl has open, for instance, and lets that serve for open64. */
static size_t length_without_64(const char *name)
{
	for (size_t i = 0; name[i]; i++)
		if (is_named(name + i, "64", SIZE_MAX))
			return i;
	return 0;
}

static void resolve(struct symbol *first, struct symbol *end)
{
	for (int shortened = 0; shortened < 2; shortened++) {
		for (const struct link_map *map = own_map()->l_next; map; map = map->l_next) {
			struct object o;
			describe(map, &o);
			for (struct symbol *s = first; s < end; s++) {
				size_t length = shortened && !s->next ? length_without_64(s->name) : SIZE_MAX;
				if (length)
					resolve_in(&o, s, length);
			}
		}
	}
}

__attribute__((constructor(101))) static void resolve_all(void)
{
	resolve(__start_verbena_symbols, __stop_verbena_symbols);
}

long symbol_missing(void)
{
	return fail(ENOSYS);
}

/* It is for a call from an earlier constructor, and for a function that a later dlopen has brought. */
void *symbol_resolve(struct symbol *symbol)
{
	resolve(symbol, symbol + 1);
	return symbol->next ?: (void *)symbol_missing;
}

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
		describe(map, &o);
		if (definition(&o, s, SIZE_MAX))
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

void symbols_replace_libcs(void)
{
	static bool done;
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	KEEP_ERRNO;

	pthread_mutex_lock(&lock);
	if (!done)
		resolve_all();
	for (const struct link_map *map = own_map()->l_next; map && !done; map = map->l_next) {
		struct object o;
		describe(map, &o);
		if (!is_libc(&o))
			continue;
		if (!protect_table(&o, PROT_WRITE)) {
			COMPLAIN("a library that is loaded with RTLD_DEEPBIND will not see the devices; load libibverbs without that flag first");
			break;
		}
		for (struct symbol *s = __start_verbena_symbols; s < __stop_verbena_symbols; s++) {
			Elf64_Sym *libcs = s->ours && leads_to_libc(s) ? definition(&o, s, SIZE_MAX) : NULL;
			if (libcs && ELF64_ST_TYPE(libcs->st_info) == STT_FUNC)
				libcs->st_value = (uintptr_t)s->ours - o.base;
		}
		protect_table(&o, 0);
	}
	done = true;
	pthread_mutex_unlock(&lock);
}
