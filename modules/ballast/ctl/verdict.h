/* Setting the verdict of a member's health check, which only the classic form can do. */
#ifndef BALLAST_CTL_VERDICT_H
#define BALLAST_CTL_VERDICT_H

#include "target.h"

/* Marks the check as failed. The member then reads down until a check really passes. */
outcome_t verdict_withdraw(const target_t *target);

#endif
