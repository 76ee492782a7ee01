/* The functions that ours hide: the C library's, or those of a later preload. */
#ifndef VERBENA_SYMBOLS_H
#define VERBENA_SYMBOLS_H

#include "base.h"

struct symbol {
	/* With no version, the default one is meant. */
	const char *name, *version;
	void *ours;
	void *_Atomic next;
};

/* The linker gathers these into one array. */
#define SYMBOL(id, name, version, ours) \
	static struct symbol next_##id __attribute__((section("verbena_symbols"), used, aligned(32))) = { name, version, (void *)ours, NULL }

/* IMPORT declares a function for NEXT. It may be one that the C library lacks. */
#define IMPORT(type, name, ...)              \
	type our_##name(__VA_ARGS__);        \
	SYMBOL(name, #name, NULL, NULL)

/* INTERPOSE starts the definition of our_NAME, which the program gets for NAME. */
#define INTERPOSE(type, name, ...)                                                          \
	__attribute__((visibility("default"))) type our_##name(__VA_ARGS__) __asm__(#name); \
	SYMBOL(name, #name, NULL, our_##name);                                              \
	type our_##name(__VA_ARGS__)

/* INTERPOSE_VERSION is for a function whose versions in glibc differ. The default one has @@. */
#define INTERPOSE_VERSION(type, id, name, at, version, ...)                \
	__attribute__((visibility("default"))) type our_##id(__VA_ARGS__); \
	__asm__(".symver our_" #id ", " #name at version);                 \
	SYMBOL(id, #name, version, our_##id);                              \
	type our_##id(__VA_ARGS__)

/* NEXT fails with ENOSYS in place of a function that does not exist. */
#define NEXT(id) ((__typeof__(our_##id) *)(atomic_load_explicit(&next_##id.next, memory_order_relaxed) ?: symbol_resolve(&next_##id)))
#define HAS_NEXT(id) ((void *)NEXT(id) != (void *)symbol_missing)

void *symbol_resolve(struct symbol *symbol);
long symbol_missing(void);

void symbols_resolve(void);

extern struct symbol __start_verbena_symbols[] __attribute__((visibility("hidden")));
extern struct symbol __stop_verbena_symbols[] __attribute__((visibility("hidden")));

#endif
