#include "environment.h"

extern char **environ;

bool is_variable(const char *entry, const char *name)
{
	const char *rest = after(entry, name);
	return rest && *rest == '=';
}

const char *variable_in(char *const *list, const char *name)
{
	const char *value = NULL;
	for (; list && *list; list++)
		if (is_variable(*list, name))
			value = *list + strlen(name) + 1;
	return value;
}

bool stops_following(char *const *list)
{
	const char *value = variable_in(list, FOLLOW_VARIABLE);
	return value && strcmp(value, "0") == 0;
}

static void copy(char *to, size_t room, const char *name)
{
	const char *value = variable_in(environ, name);
	if (value && strlen(value) < room)
		strcpy(to, value);
}

/* Another library's constructor may ask before ours has run. */
struct environment *environment(void)
{
	static struct environment e;
	static atomic_bool is_read;
	if (is_read || !environ)
		return &e;

	copy(e.root, sizeof(e.root), ROOT_VARIABLE);
	copy(e.socket, sizeof(e.socket), SOCKET_VARIABLE);
	copy(e.key, sizeof(e.key), KEY_VARIABLE);
	e.follows_exec = *e.root && !stops_following(environ);
	const char *chooser = variable_in(environ, PTRACER_VARIABLE);
	uint32_t pid;
	if (chooser && read_decimal(chooser, &pid))
		e.chose_ptracer = (pid_t)pid;
	is_read = true;
	return &e;
}

__attribute__((constructor(102))) static void read_environment(void)
{
	environment();
}
