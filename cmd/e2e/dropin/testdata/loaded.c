/* libibverbs finds the devices however it is loaded. This program is not linked to it. */
#include <dlfcn.h>
#include <infiniband/verbs.h>

#include "../../testdata/check.h"

#define CALL(name) ((__typeof__(name) *)CHECK(dlsym(library, #name)))

static void works_with(int flags)
{
	void *library = CHECK(dlopen("libibverbs.so.1", flags));
	int count = 0;
	struct ibv_device **list = CHECK(CALL(ibv_get_device_list)(&count));
	EQUAL(count, 2);
	struct ibv_context *context = CHECK(CALL(ibv_open_device)(list[0]));
	OK(CALL(ibv_dealloc_pd)(CHECK(CALL(ibv_alloc_pd)(context))));
	OK(CALL(ibv_close_device)(context));
}

CASE(deeply_and_at_once)
{
	works_with(RTLD_NOW | RTLD_DEEPBIND);
}

CASE(deeply_and_lazily)
{
	works_with(RTLD_LAZY | RTLD_DEEPBIND);
}

CASE(deeply_as_a_dependency)
{
	CHECK(dlopen("librdmacm.so.1", RTLD_LAZY | RTLD_DEEPBIND | RTLD_GLOBAL));
	works_with(RTLD_LAZY);
}
