/* Symbols are resolved once, when the library starts. */
#include "symbols.h"

#include "objects.h"

static void resolve_in(const struct object *o, struct symbol *s, size_t length)
{
	const Elf64_Sym *found = s->next ? NULL : object_definition(o, s->name, length, s->version);
	if (!found)
		return;
	void *address = (void *)(o->base + found->st_value);
	s->next = ELF64_ST_TYPE(found->st_info) == STT_GNU_IFUNC ? ((void *(*)(void))address)() : address;
}

/* musl has open, for instance, and lets that serve for open64. */
static size_t length_without_64(const char *name)
{
	for (size_t i = 0; name[i]; i++)
		if (name[i] == '6' && name[i + 1] == '4' && !name[i + 2])
			return i;
	return 0;
}

static void resolve(struct symbol *first, struct symbol *end)
{
	for (int shortened = 0; shortened < 2; shortened++) {
		for (const struct link_map *map = own_map()->l_next; map; map = map->l_next) {
			struct object o;
			object_describe(map, &o);
			for (struct symbol *s = first; s < end; s++) {
				size_t length = shortened && !s->next ? length_without_64(s->name) : SIZE_MAX;
				if (length)
					resolve_in(&o, s, length);
			}
		}
	}
}

__attribute__((constructor(101))) void symbols_resolve(void)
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
