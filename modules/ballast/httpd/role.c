#include "httpd/role.h"

#define SILENT_FOR apr_time_from_sec(5)

bool ballast_role_hold(ballast_role_t role, bool insists)
{
    ballast_header_t *header = ballast.board->header;
    apr_time_t now = ballast_now();
    apr_uint32_t self = (apr_uint32_t)ballast.board->pid;
    apr_uint32_t holder = header->roles[role].holder;
    if (header->configuration != ballast.board->configuration || header->superseded) {
        return false;
    }
    bool taken = holder && !insists && now - header->roles[role].seen < SILENT_FOR;
    if (holder != self &&
        (taken || !atomic_compare_exchange_strong(&header->roles[role].holder, &holder, self))) {
        return false;
    }
    header->roles[role].seen = now;
    return true;
}

void ballast_role_give_up(ballast_role_t role)
{
    ballast_word_t *holder = &ballast.board->header->roles[role].holder;
    apr_uint32_t self = (apr_uint32_t)ballast.board->pid;
    if (*holder == self) {
        atomic_compare_exchange_strong(holder, &self, 0);
    }
}
