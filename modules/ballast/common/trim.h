/* Text as editors, scripts and web pages leave it. The module and ballastctl both read it here. */
#ifndef BALLAST_TRIM_H
#define BALLAST_TRIM_H

#include <string.h>

/* The length of the UTF-8 byte-order mark that the bytes begin with, or 0. */
static inline size_t ballast_bom_length(const char *bytes, size_t length)
{
    return length >= 3 && memcmp(bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}

/* The length of the space, no-break space or line break that the text begins with, or 0. */
static inline size_t ballast_space_length(const char *text)
{
    return *text && strchr(" \t\r\n", *text) ? 1 : 2 * (size_t)(strncmp(text, "\xc2\xa0", 2) == 0);
}

/* Drops a byte-order mark, and the spaces at both ends. Works in place. */
static inline char *ballast_trim(char *text)
{
    text += ballast_bom_length(text, strlen(text));
    while (ballast_space_length(text)) {
        text += ballast_space_length(text);
    }
    char *end = text;
    for (char *at = text; *at;) {
        size_t space = ballast_space_length(at);
        at += space ? space : 1;
        end = space ? end : at;
    }
    *end = '\0';
    return text;
}

/* The same, and drops a pair of quotes around all of it. */
static inline char *ballast_unquote(char *text)
{
    text = ballast_trim(text);
    char *closing = *text == '"' || *text == '\'' ? strchr(text + 1, *text) : NULL;
    if (!closing || closing[1]) {
        return text;
    }
    *closing = '\0';
    return ballast_trim(text + 1);
}

#endif
