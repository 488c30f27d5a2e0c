#include "output.h"

#include "pace.h"
#include "text.h"

#include <stdarg.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>
#include <wctype.h>

#define LONGEST_LINE 8192

static char last_progress[LONGEST_LINE];
static bool progress_is_open;
static const char *server;
static bool lacks_heading;

static bool reorders_text(wchar_t wide)
{
    return (wide >= 0x202a && wide <= 0x202e) || (wide >= 0x2066 && wide <= 0x2069);
}

/* Returns the width. With no stream, it only measures. */
static int put_safely(FILE *stream, const char *text)
{
    int width = 0;
    for (size_t left = strlen(text), length; left; left -= length, text += length) {
        wchar_t wide = 0;
        length = mbrtowc(&wide, text, left, &(mbstate_t){0});
        bool safe = length <= left && iswprint((wint_t)wide) && !reorders_text(wide);
        length = length <= left ? length : 1;
        width += safe ? wcwidth(wide) : 1;
        if (stream) {
            fwrite(safe ? text : "?", 1, safe ? length : 1, stream);
        }
    }
    return width;
}

int output_width(const char *text)
{
    return put_safely(NULL, text);
}

static void erase_progress(void)
{
    if (progress_is_open) {
        fputs("\r\033[K", stderr);
        progress_is_open = false;
    }
}

static void put_line(FILE *stream, const char *format, va_list arguments)
{
    char line[LONGEST_LINE];
    vsnprintf(line, sizeof line, format, arguments);
    erase_progress();
    put_safely(stream, line);
    fputc('\n', stream);
    fflush(stream);
    *last_progress = '\0';
}

void output_from(const char *address)
{
    lacks_heading = address && (lacks_heading || address != server);
    server = address;
}

void say(const char *format, ...)
{
    if (lacks_heading) {
        lacks_heading = false;
        erase_progress();
        fputs("# ", stdout);
        put_safely(stdout, server);
        fputc('\n', stdout);
    }
    va_list arguments;
    va_start(arguments, format);
    put_line(stdout, format, arguments);
    va_end(arguments);
}

void say_exactly(const char *line)
{
    line = line ? line : "";
    if (lacks_heading || isatty(STDOUT_FILENO)) {
        say("%s", line);
        return;
    }
    for (; *line; line++) {
        putchar((unsigned char)*line < ' ' || *line == '\x7f' ? '?' : *line);
    }
    putchar('\n');
    fflush(stdout);
}

void remark(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    put_line(stderr, format, arguments);
    va_end(arguments);
}

void progress(const char *format, ...)
{
    static double last_time;
    char line[LONGEST_LINE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);

    bool terminal = isatty(STDERR_FILENO);
    bool too_soon = !terminal && *last_progress && pace_now() < last_time + 1;
    if (too_soon || strcmp(line, last_progress) == 0) {
        return;
    }
    erase_progress();
    put_safely(stderr, line);
    fputs(terminal ? "" : "\n", stderr);
    fflush(stderr);
    progress_is_open = terminal;
    last_time = pace_now();
    memcpy(last_progress, line, strlen(line) + 1);
}

void say_json(const json_t *document)
{
    json_auto_t *wrapped = server ? json_pack("{ss sO}", "url", server, "result", document) : NULL;
    char *text = must(json_dumps(wrapped ? wrapped : document, JSON_ENCODE_ANY | JSON_COMPACT |
                                                                   JSON_ENSURE_ASCII |
                                                                   JSON_REAL_PRECISION(12)));
    erase_progress();
    for (const char *at = text; *at; at++) {
        /* DEL is the one control character that jansson leaves as it is. */
        if (*at == '\x7f') {
            fputs("\\u007F", stdout);
        } else {
            putchar(*at);
        }
    }
    putchar('\n');
    fflush(stdout);
    free(text);
}

void output_new_page(void)
{
    fputs(isatty(STDOUT_FILENO) ? "\033[H\033[J" : "\n", stdout);
}
