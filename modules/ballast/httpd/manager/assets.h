/* The files of htdocs/, compiled into the module and served below the manager's address. Their
 * addresses hold a digest of them all, so a browser may keep them for good and never mixes the
 * files of two versions. */
#ifndef BALLAST_ASSETS_H
#define BALLAST_ASSETS_H

#include "httpd/mod_proxy/base.h"

#include <httpd.h>

#define BALLAST_ASSETS "/ballast-assets/"

typedef struct {
    const char *name;
    const unsigned char *bytes;
    apr_size_t length;
} ballast_asset_t;

/* build/embed writes these two. The table ends with a NULL name. */
extern const ballast_asset_t ballast_assets[];
extern const char ballast_assets_version[];

/* The assets' directory, relative to the page that `r` asks for, without a final slash. */
const char *ballast_assets_address(request_rec *r);

/* Sets the headers that let the page load only from its own origin, and keep it out of frames. */
void ballast_assets_confine(request_rec *r);

/* `route` is what follows BALLAST_ASSETS. Returns OK or an HTTP status. */
int ballast_assets_handle(request_rec *r, const char *route);

#endif
