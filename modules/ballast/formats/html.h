/* The classic page. Scripts scrape it, so its elements, order, labels and line breaks are an
 * interface; docs/manager.md lists what clients rely on. */
#ifndef BALLAST_HTML_H
#define BALLAST_HTML_H

#include "core/problem.h"
#include "core/snapshot.h"
#include "formats/sink.h"

typedef struct {
    const char *host, *version, *built;
    const char *path;      /* of the manager */
    const char *assets;    /* the address of the dashboard's directory */
    const char *signature; /* markup, from httpd */
    bool persistent, inherits_balancers, inherits_passes;
    bool read_only, may_add;
    bool is_for_browser; /* whose forms also say what they showed; scripts get stock's fields */
    bool is_relative;    /* its links, since a proxy may have put a prefix before `path` */
    const ballast_problem_t *problem; /* why the edit was refused, or NULL */

    /* Whose form to show: a member's if both are set, else the balancer's if that is. */
    const ballast_balancer_snapshot_t *balancer;
    const ballast_member_snapshot_t *member;

    const char *const *methods;       /* ends with NULL */
    const char *const *check_methods; /* the same; NULL without mod_proxy_hcheck */

    /* mod_proxy_hcheck writes these parts itself, to the sink's context. */
    void (*write_expressions)(void *context);
    void (*write_expression_options)(void *context, const char *selected);
} ballast_page_t;

void ballast_write_page(const ballast_sink_t *sink, const ballast_page_t *page,
                        const ballast_snapshot_t *snapshot);

#endif
