/* The syntax of `group`, `split` and `closedgroups`. */
#ifndef BALLAST_SPLIT_H
#define BALLAST_SPLIT_H

#include <apr_pools.h>
#include <stdbool.h>

#define BALLAST_GROUP_SIZE 32
#define BALLAST_MOST_PARTS 8 /* of a split, and names in closedgroups */
#define BALLAST_SPLIT_SIZE 320
#define BALLAST_WHOLE 10000 /* shares are hundredths of a percent */

/* In a split, all members whose group it does not name. */
#define BALLAST_OTHERS "*"

typedef struct {
    char group[BALLAST_GROUP_SIZE];
    apr_uint32_t share;
} ballast_part_t;

typedef struct {
    int count;
    ballast_part_t parts[BALLAST_MOST_PARTS];
} ballast_split_t;

/* These read what the two settings hold. Text that is not allowed gives no parts. Closed groups
 * have no shares. */
ballast_split_t ballast_split_read(const char *text);
ballast_split_t ballast_group_list_read(const char *text);

const char *ballast_split_text(apr_pool_t *pool, const ballast_split_t *split);
const char *ballast_group_list_text(apr_pool_t *pool, const ballast_split_t *list);

/* The index of the part with this name, or -1. */
int ballast_split_find(const ballast_split_t *split, const char *group);

/* Changes the shares in proportion, so that they add up to `total`. Some must be above 0. */
void ballast_split_scale(ballast_split_t *split, apr_uint32_t total);

/* Takes the part with this name out, and returns whether there was one. */
bool ballast_split_remove(ballast_split_t *split, const char *group);

/* Reads "5", "0.25" or "5%" and moves past it. False if it is no share from 0 to 100. */
bool ballast_share_read(const char **text, apr_uint32_t *share);
const char *ballast_share_text(apr_pool_t *pool, apr_uint32_t share);

/* The fields' `tidy` and `explain`. */
bool ballast_tidy_group(char *text);
bool ballast_tidy_split(char *text);
bool ballast_tidy_group_list(char *text);
const char *ballast_explain_split(apr_pool_t *pool, const char *text);
const char *ballast_explain_group_list(apr_pool_t *pool, const char *text);

#endif
