/*
 * The library's own descriptors. To the program their numbers are not open: it
 * cannot close them, and they move aside when it wants one for itself.
 */
#ifndef VERBENA_HIDDEN_H
#define VERBENA_HIDDEN_H

#include "table.h"

struct hidden;

/* hidden_adopt takes over fd. On failure it closes that, and returns NULL. */
struct hidden *hidden_adopt(int fd);
/* hidden_fd returns the present number. It is -1 for NULL, or if a raw system call has closed it. */
int hidden_fd(struct hidden *hidden);
void hidden_close(struct hidden *hidden);

bool is_hidden(int fd);
/* hidden_vacate frees a number for the program, if it is one of these. */
int hidden_vacate(int fd);

#endif
