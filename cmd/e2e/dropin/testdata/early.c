/* A library whose constructor uses libc, and which looks for a neighbour along its own search path. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static void *look(void *path)
{
	return access(path, F_OK) == 0 ? path : NULL;
}

/* When it is linked, this runs before the preload library's own. When it is loaded, the loader's lock is held. */
__attribute__((constructor)) static void start(void)
{
	pthread_t thread;
	void *found = NULL;
	if (dlopen("/absent.so", RTLD_NOW) || !look("/") || !dlerror())
		abort();
	if (pthread_create(&thread, NULL, look, "/") || pthread_join(thread, &found) || !found)
		abort();
}

int finds_neighbour(int flags)
{
	return dlopen("libneighbour.so", flags) != NULL;
}

/* With RTLD_DEEPBIND this is the one that is called, and not the program's. */
int whose(void)
{
	return 2;
}

int ask_whose(void)
{
	return whose();
}
