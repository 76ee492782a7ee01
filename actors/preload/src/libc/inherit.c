/* Keeps the library, and the way to the stack, in the environment of each program that this one starts. */
#include "libc.h"

extern char **environ;

#define PRELOAD_VARIABLE "LD_PRELOAD"

/* A setting is NAME=FIRST, or NAME=FIRST:SECOND. */
struct setting {
	const char *name, *first, *second;
};

struct settings {
	struct setting each[5];
	size_t count;
	char pid[12];
};

static const char *base_name(const char *path)
{
	const char *slash = strrchr(path, '/');
	return slash ? slash + 1 : path;
}

/* Any copy of the library will do, since an inner `verbena run` may have its own. */
static bool preloads_library(const char *list)
{
	const char *name = base_name(own_map()->l_name);
	for (const char *at = list; at && (at = strstr(at, name)); at++)
		if ((at == list || strchr("/: ", at[-1])) && strchr(": ", at[strlen(name)]))
			return true;
	return false;
}

static void set(struct settings *s, const char *name, const char *first, const char *second)
{
	if (*first)
		s->each[s->count++] = (struct setting){ name, first, second };
}

/* A list that has the root and no socket has been edited on purpose, to have `verbena run` start a stack. */
static void find_missing(char *const *list, bool same_process, struct settings *s)
{
	const struct environment *e = environment();
	s->count = 0;
	if (!e->follows_exec || stops_following(list))
		return;

	const char *preloads = variable_in(list, PRELOAD_VARIABLE), *root = variable_in(list, ROOT_VARIABLE);
	const char *library = own_map()->l_name;
	if (!preloads_library(preloads))
		set(s, PRELOAD_VARIABLE, preloads && *preloads ? preloads : library, preloads && *preloads ? library : NULL);
	if (!root)
		set(s, ROOT_VARIABLE, e->root, NULL);
	if (!root && !variable_in(list, SOCKET_VARIABLE))
		set(s, SOCKET_VARIABLE, e->socket, NULL);
	if ((!root || strcmp(root, e->root) == 0) && !variable_in(list, KEY_VARIABLE))
		set(s, KEY_VARIABLE, e->key, NULL);
	if (same_process && e->chose_ptracer && e->chose_ptracer == SYS(getpid)) {
		write_decimal(s->pid, (uint32_t)e->chose_ptracer);
		set(s, PTRACER_VARIABLE, s->pid, NULL);
	}
}

static size_t text_size(const struct settings *s)
{
	size_t size = 0;
	for (const struct setting *each = s->each; each < s->each + s->count; each++)
		size += strlen(each->name) + strlen(each->first) + strlen(each->second ?: "") + sizeof("=:");
	return size;
}

static size_t pointer_count(char *const *list, const struct settings *s)
{
	size_t count = s->count + 1;
	while (list && *list++)
		count++;
	return count;
}

static char *write_setting(char *to, const struct setting *setting, char *(*copy)(char *, const char *))
{
	to = copy(stpcpy(stpcpy(to, setting->name), "="), setting->first);
	return setting->second ? copy(stpcpy(to, ":"), setting->second) : to;
}

size_t inherited_size(char *const *list, bool same_process)
{
	struct settings s;
	find_missing(list, same_process, &s);
	return s.count ? pointer_count(list, &s) * sizeof(char *) + text_size(&s) : 0;
}

char *const *inherit(char *const *list, bool same_process, void *room)
{
	struct settings s;
	find_missing(list, same_process, &s);
	char **next = room, *text = (char *)(next + pointer_count(list, &s));

	for (; list && *list; list++) {
		bool replaced = false;
		for (size_t i = 0; i < s.count; i++)
			replaced |= is_variable(*list, s.each[i].name);
		if (!replaced)
			*next++ = *list;
	}
	for (size_t i = 0; i < s.count; i++) {
		*next++ = text;
		text = write_setting(text, &s.each[i], stpcpy) + 1;
	}
	*next = NULL;
	return room;
}

/* Changing environ itself would not be safe beside other threads, so a second shell is started with the settings. */
#define SHELL "exec /bin/sh -c "
enum { QUOTED_GROWTH = 4 };

static char *quote(char *to, const char *text)
{
	*to++ = '\'';
	for (; *text; text++)
		to = *text == '\'' ? stpcpy(to, "'\\''") : mempcpy(to, text, 1);
	return stpcpy(to, "'");
}

size_t shell_command_size(const char *command)
{
	struct settings s;
	find_missing(environ, false, &s);
	return s.count && command ? QUOTED_GROWTH * (text_size(&s) + strlen(command)) + sizeof("export ; " SHELL "'' sh") : 0;
}

const char *shell_command(const char *command, char *room)
{
	struct settings s;
	find_missing(environ, false, &s);
	char *end = stpcpy(room, "export");
	for (size_t i = 0; i < s.count; i++)
		end = write_setting(stpcpy(end, " "), &s.each[i], quote);
	stpcpy(quote(stpcpy(end, "; " SHELL), command), " sh");
	return room;
}
