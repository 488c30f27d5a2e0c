#include "httpd/discovery/file.h"

#include "core/text.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

/* A file that is written in place is believed once it has been left alone for this long. */
#define QUIET_FOR apr_time_from_msec(100)
#define MOST_READS 5

static apr_time_t modified(const struct stat *info)
{
    return apr_time_make(info->st_mtim.tv_sec, info->st_mtim.tv_nsec / 1000);
}

/* Returns an error or NULL. `*text` stays NULL if the file changed under it. */
static const char *read_once(apr_pool_t *pool, int file, char **text, apr_size_t *length)
{
    struct stat before;
    struct stat after;
    if (fstat(file, &before) < 0 || !S_ISREG(before.st_mode)) {
        return "It is not a regular file.";
    }
    if (before.st_size > (off_t)BALLAST_LARGEST_LIST) {
        return apr_psprintf(pool, "It is larger than %d MB, which is the limit.",
                            (int)(BALLAST_LARGEST_LIST >> 20));
    }
    char *bytes = apr_pcalloc(pool, (apr_size_t)before.st_size + 1);
    ssize_t count = pread(file, bytes, (size_t)before.st_size, 0);
    if (count < 0) {
        return apr_psprintf(pool, "It cannot be read: %pm.", &(apr_status_t){errno});
    }
    apr_interval_time_t age = apr_time_now() - modified(&before);
    if (age >= 0 && age < QUIET_FOR) {
        apr_sleep(QUIET_FOR - age);
    }
    if (fstat(file, &after) == 0 && after.st_size == count &&
        modified(&after) == modified(&before)) {
        *text = bytes;
        *length = (apr_size_t)count;
    }
    return NULL;
}

static const char *read_whole(apr_pool_t *pool, const char *path, char **text, apr_size_t *length)
{
    int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    apr_status_t status = errno;
    if (file < 0) {
        return apr_psprintf(pool, "It cannot be read%s: %pm.",
                            status == EACCES ? " by httpd's User" : "", &status);
    }
    const char *error = NULL;
    for (int i = 0; !error && !*text && i < MOST_READS; i++) {
        error = read_once(pool, file, text, length);
    }
    close(file);
    return error || *text
               ? error
               : "It keeps changing while it is read. Write another file, and rename that.";
}

void ballast_look_in_file(ballast_lookup_t *lookup)
{
    char *text = NULL;
    apr_size_t length = 0;
    if ((lookup->error = read_whole(lookup->pool, lookup->line->plan.target, &text, &length))) {
        return;
    }
    lookup->text = text;
    lookup->digest = ballast_hash(text) + length;
    const ballast_problem_t *problem =
        lookup->digest == lookup->known
            ? NULL
            : ballast_member_list_read(lookup->pool, text, length, lookup->line->scheme,
                                       &lookup->listed);
    lookup->error = problem ? problem->detail : NULL;
    lookup->succeeded = !problem;
}
