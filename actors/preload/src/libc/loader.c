/*
 * The loader's own calls. Each looks at its return address to learn whose
 * search path and namespace to use, so ours end in a tail call.
 */
#include "libc.h"

enum { DEEPBIND = 8, MAIN_NAMESPACE = 0 };

INTERPOSE(void *, dlopen, const char *path, int flags)
{
	if (flags & DEEPBIND && *environment()->root)
		deepbind_prepare();
	return NEXT(dlopen)(path, flags);
}

static __attribute__((noinline)) void warn_of_namespace(const char *path)
{
	COMPLAIN("warning: ", path, " is loaded into a namespace of its own, so it will not see Verbena's devices; load it with dlopen");
}

INTERPOSE(void *, dlmopen, long namespace, const char *path, int flags)
{
	if (namespace == MAIN_NAMESPACE && flags & DEEPBIND && *environment()->root)
		deepbind_prepare();
	if (namespace != MAIN_NAMESPACE && path && (strstr(path, "libibverbs") || strstr(path, "librdmacm")))
		warn_of_namespace(path);
	return NEXT(dlmopen)(namespace, path, flags);
}

/*
 * A shared ASan runtime refuses to start unless it is the first library, for
 * fear that another has replaced malloc. This one has not, so until its own
 * constructor has run it lists itself last. An option would do the same, but
 * a program or its harness can override that.
 */
static bool started;

__attribute__((constructor)) static void note_start(void)
{
	started = true;
}

typedef int object_visitor(struct dl_phdr_info *object, size_t size, void *data);

struct pass {
	object_visitor *visit;
	void *data;
	bool is_for_us;
};

static int visit_in_pass(struct dl_phdr_info *object, size_t size, void *data)
{
	const struct pass *pass = data;
	return (object->dlpi_addr == own_map()->l_addr) == pass->is_for_us ? pass->visit(object, size, pass->data) : 0;
}

static __attribute__((noinline)) int visit_us_last(int (*next)(object_visitor *, void *), object_visitor *visit, void *data)
{
	return next(visit_in_pass, &(struct pass){ visit, data, false }) ?: next(visit_in_pass, &(struct pass){ visit, data, true });
}

INTERPOSE(int, dl_iterate_phdr, object_visitor *visit, void *data)
{
	return started ? NEXT(dl_iterate_phdr)(visit, data) : visit_us_last(NEXT(dl_iterate_phdr), visit, data);
}
