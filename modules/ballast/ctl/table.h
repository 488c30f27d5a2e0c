/* Text in aligned columns. */
#ifndef BALLAST_CTL_TABLE_H
#define BALLAST_CTL_TABLE_H

#include <stddef.h>

typedef struct {
    const char *const *headings; /* NULL ends them; one that begins with ">" aligns right */
    char **cells;
    size_t count;
} table_t;

/* Fills the next cell, row by row, and takes over `text`. NULL or "" shows as "-". */
void table_add(table_t *table, char *text);

/* Prints the table and frees its cells. */
void table_say(table_t *table);

#endif
