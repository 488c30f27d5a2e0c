/* The only way to the terminal. Whatever it could take for an instruction comes out as "?". */
#ifndef BALLAST_CTL_OUTPUT_H
#define BALLAST_CTL_OUTPUT_H

#include <jansson.h>

/* One line of the result, on standard output. */
void say(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The same for a line that is meant for a file. Only a terminal gets "?" for letters that the
 * locale lacks. */
void say_exactly(const char *line);

/* One line of progress or trouble, on standard error. */
void remark(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* A remark that the next one overwrites. Where standard error is no terminal, a line is written
 * only if it has changed, and at most once a second. */
void progress(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The document on one line, in printable ASCII. */
void say_json(const json_t *document);

/* Says from now on whose results follow, or with NULL that there is only one server. Text gets the
 * address as a heading, and JSON goes into {"url": ..., "result": ...}. */
void output_from(const char *address);

/* Clears the terminal, or writes an empty line if standard output is none. */
void output_new_page(void);

/* The columns that the text takes when it is written. */
int output_width(const char *text);

#endif
