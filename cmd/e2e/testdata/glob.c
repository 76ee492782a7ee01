/* Prints what the C library's glob finds. Shells have one of their own. */
#include <glob.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	glob_t found;
	if (argc != 2 || glob(argv[1], 0, NULL, &found) != 0)
		return 1;
	for (size_t i = 0; i < found.gl_pathc; i++)
		puts(found.gl_pathv[i]);
	return 0;
}
