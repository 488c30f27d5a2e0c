/* A rollout's figures on their way through the servers' reports. Each server gives its own, and the
 * leader also how the step stands with everyone's. */
#ifndef BALLAST_FLEET_FIGURES_H
#define BALLAST_FLEET_FIGURES_H

#include "core/edit/steering.h"
#include "httpd/fleet/etcd.h"
#include "httpd/runtime.h"

/* This server's part of its report; NULL if no rollout is running. */
json_t *ballast_figures_report(apr_pool_t *pool);

/* Adds the other servers' figures of the present step. False if etcd fails. */
bool ballast_figures_gather(apr_pool_t *pool, ballast_etcd_t *etcd,
                            const ballast_situation_t *situation, ballast_comparison_t *sum);

/* Takes the leader's standing, if it has given one. False if etcd says that the leader is gone. */
bool ballast_figures_ask_leader(apr_pool_t *pool, ballast_etcd_t *etcd,
                                const ballast_situation_t *situation, ballast_standing_t *standing);

#endif
