/* A server's two keys in etcd. The one below "servers/" says that it belongs to the fleet, and goes
 * when it is stopped in order. The one below "reports/" has its report and a lease, and goes when
 * it has been silent for ten seconds. */
#ifndef BALLAST_FLEET_PRESENCE_H
#define BALLAST_FLEET_PRESENCE_H

#include "httpd/fleet/etcd.h"
#include "httpd/fleet/report.h"

typedef struct ballast_herald ballast_herald_t;

/* In the parent, at each start and reload: has the keys deleted when httpd stops. */
void ballast_presence_prepare(void);

ballast_herald_t *ballast_presence_create(apr_pool_t *pool, ballast_etcd_t *etcd);

/* Renews the lease and writes the report, as far as either is due. False if etcd fails. */
bool ballast_presence_keep(ballast_herald_t *herald, apr_pool_t *scratch,
                           const ballast_report_t *report);

#endif
