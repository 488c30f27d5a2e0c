#include "table.h"

#include "output.h"
#include "text.h"

#define MOST_COLUMNS 16

void table_add(table_t *table, char *text)
{
    if (!text || !*text) {
        text_append(&text, "", "-");
    }
    table->cells = must(reallocarray(table->cells, table->count + 1, sizeof *table->cells));
    table->cells[table->count++] = text;
}

/* Row 0 holds the headings. */
static const char *cell_at(const table_t *table, size_t columns, size_t row, size_t column)
{
    const char *heading = table->headings[column];
    return row ? table->cells[(row - 1) * columns + column] : heading + (*heading == '>');
}

static void say_row(const table_t *table, size_t columns, size_t row, const int *widths)
{
    char *line = NULL;
    for (size_t column = 0; column < columns; column++) {
        const char *text = cell_at(table, columns, row, column);
        int gap = widths[column] - output_width(text);
        bool right = *table->headings[column] == '>';
        bool last = column + 1 == columns;
        text_append(&line, "  ", "%*s%s%*s", right ? gap : 0, "", text, right || last ? 0 : gap,
                    "");
    }
    say("%s", line);
    free(line);
}

void table_say(table_t *table)
{
    int widths[MOST_COLUMNS] = {0};
    size_t columns = 1;
    while (columns < MOST_COLUMNS && table->headings[columns]) {
        columns++;
    }
    size_t rows = 1 + table->count / columns;
    for (size_t i = 0; i < rows * columns; i++) {
        int width = output_width(cell_at(table, columns, i / columns, i % columns));
        widths[i % columns] = width > widths[i % columns] ? width : widths[i % columns];
    }
    for (size_t row = 0; row < rows; row++) {
        say_row(table, columns, row, widths);
    }
    while (table->count) {
        free(table->cells[--table->count]);
    }
    free(table->cells);
    table->cells = NULL;
}
