#include "objects.h"

enum { VERSION_HIDDEN = 0x8000, VERSION_NONE = 1 };

extern Elf64_Dyn own_dynamic[] __asm__("_DYNAMIC") __attribute__((visibility("hidden")));
/* Where glibc and musl keep the list for debuggers. */
extern struct r_debug glibc_debug __asm__("_r_debug") __attribute__((weak, visibility("default")));
extern struct r_debug *musl_debug __asm__("_dl_debug_addr") __attribute__((weak, visibility("default")));

const struct link_map *own_map(void)
{
	const struct link_map *map = &glibc_debug ? glibc_debug.r_map : musl_debug->r_map;
	while (map->l_ld != own_dynamic)
		map = map->l_next;
	return map;
}

static void *table_of(const struct link_map *map, Elf64_Sxword tag)
{
	for (const Elf64_Dyn *entry = map->l_ld; entry && entry->d_tag != DT_NULL; entry++)
		/* glibc has added the base to some of these, and musl to none. */
		if (entry->d_tag == tag)
			return (void *)(entry->d_un.d_ptr + (entry->d_un.d_ptr < map->l_addr ? map->l_addr : 0));
	return NULL;
}

void object_describe(const struct link_map *map, struct object *o)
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

Elf64_Sym *object_definition(const struct object *o, const char *name, size_t length, const char *version)
{
	Elf64_Sym *found = NULL;
	for (uint32_t i = 0; (i = candidate(o, name, length, i));) {
		if (o->symbols[i].st_shndx == SHN_UNDEF || !is_named(o->strings + o->symbols[i].st_name, name, length))
			continue;
		found = &o->symbols[i];
		if (has_version(o, i, version))
			break;
	}
	return found;
}
