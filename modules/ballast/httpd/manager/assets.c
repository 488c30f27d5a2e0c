#include "httpd/manager/assets.h"

#include <apr_strings.h>
#include <http_protocol.h>
#include <http_request.h>
#include <string.h>

/* Relative, so that it holds behind a proxy that puts the manager below another prefix. */
const char *ballast_assets_address(request_rec *r)
{
    const char *slash = strrchr(r->uri, '/');
    const char *last = ap_escape_path_segment(r->pool, slash ? slash + 1 : r->uri);
    return apr_pstrcat(r->pool, *last ? "./" : ".", last, BALLAST_ASSETS, ballast_assets_version,
                       NULL);
}

void ballast_assets_confine(request_rec *r)
{
    apr_table_setn(r->headers_out, "Content-Security-Policy",
                   "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
                   "connect-src 'self'; form-action 'self'; base-uri 'none'; "
                   "frame-ancestors 'none'; require-trusted-types-for 'script'");
    apr_table_setn(r->headers_out, "X-Frame-Options", "DENY");
}

static const ballast_asset_t *find(const char *route)
{
    apr_size_t length = strlen(ballast_assets_version);
    if (strncmp(route, ballast_assets_version, length) != 0 || route[length] != '/') {
        return NULL;
    }
    for (const ballast_asset_t *asset = ballast_assets; asset->name; asset++) {
        if (strcmp(asset->name, route + length + 1) == 0) {
            return asset;
        }
    }
    return NULL;
}

static const char *type_of(const ballast_asset_t *asset)
{
    static const char *const types[][2] = {
        {".js", "text/javascript; charset=utf-8"},
        {".css", "text/css; charset=utf-8"},
        {".svg", "image/svg+xml"},
    };
    const char *suffix = strrchr(asset->name, '.');
    for (size_t i = 0; suffix && i < sizeof types / sizeof *types; i++) {
        if (strcmp(suffix, types[i][0]) == 0) {
            return types[i][1];
        }
    }
    return "text/plain; charset=utf-8";
}

int ballast_assets_handle(request_rec *r, const char *route)
{
    if (r->method_number != M_GET) {
        ap_allow_standard_methods(r, REPLACE_ALLOW, M_GET, -1);
        return HTTP_METHOD_NOT_ALLOWED;
    }
    const ballast_asset_t *asset = find(route);
    if (!asset) {
        apr_table_setn(r->err_headers_out, "Cache-Control", "no-store");
        return HTTP_NOT_FOUND;
    }
    ap_set_content_type(r, type_of(asset));
    ap_set_content_length(r, (apr_off_t)asset->length);
    apr_table_setn(r->headers_out, "Cache-Control", "private, max-age=31536000, immutable");
    apr_table_setn(r->headers_out, "X-Content-Type-Options", "nosniff");
    ap_rwrite(asset->bytes, (int)asset->length, r);
    return OK;
}
