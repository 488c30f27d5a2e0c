#include "httpd/store.h"

#include "core/edit/draft.h"
#include "formats/sink.h"
#include "formats/statefile.h"
#include "httpd/config/lines.h"
#include "httpd/detach.h"
#include "httpd/log.h"
#include "httpd/runtime.h"

#include <apr_fnmatch.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <unixd.h>

#define FILE_NAME "state.xml"
#define NEXT_NAME "state.xml.new"
#define LARGEST_FILE (64 << 20)

/* No child accepts connections during a reload, so it waits no longer than this for the disk. */
#define RELOAD_PATIENCE apr_time_from_msec(200)

/* A file that could be neither read nor set aside must not be overwritten. */
static bool file_is_in_the_way;

static int open_directory(void)
{
    return open(ballast_state_dir(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static apr_status_t write_next(apr_pool_t *pool, int directory, const char *text)
{
    unlinkat(directory, NEXT_NAME, 0);
    int file = openat(directory, NEXT_NAME, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0) {
        return errno;
    }
    apr_file_t *wrapped = NULL;
    apr_os_file_put(&wrapped, &file, APR_FOPEN_WRITE, pool);
    apr_status_t status = apr_file_write_full(wrapped, text, strlen(text), NULL);
    if (status == APR_SUCCESS && fsync(file) < 0) {
        status = errno;
    }
    return close(file) < 0 && status == APR_SUCCESS ? errno : status;
}

static ballast_problem_t *not_stored(apr_pool_t *pool, apr_status_t status)
{
    ballast_problem_t *problem = ballast_problem(
        pool, BALLAST_NOT_STORED, NULL,
        "%s/" FILE_NAME " cannot be written (%pm), so edits are refused under BalancerPersist On. "
        "Make it a directory, not a link, that is writable by httpd's User, or name another with "
        "BallastStateDir.",
        ballast_state_dir(), &status);
    ballast_log(ballast.main_server, APLOG_ERR, "%s", problem->detail);
    return problem;
}

/* Once the file has been renamed, the next start will read it, so the edit must be accepted. */
static ballast_problem_t *replace_file(apr_pool_t *pool, int directory, const char *text)
{
    apr_status_t status = file_is_in_the_way ? APR_EEXIST : write_next(pool, directory, text);
    if (status == APR_SUCCESS && renameat(directory, NEXT_NAME, directory, FILE_NAME) < 0) {
        status = errno;
    }
    if (status != APR_SUCCESS) {
        unlinkat(directory, NEXT_NAME, 0);
        return not_stored(pool, status);
    }
    if (fsync(directory) < 0) {
        status = errno;
        ballast_log(ballast.main_server, APLOG_WARNING,
                    "%s/" FILE_NAME " is written, but its directory cannot be synced (%pm), so a "
                    "power cut may undo the last edit. Check the disk.",
                    ballast_state_dir(), &status);
    }
    return NULL;
}

/* The lock is the directory's own, so it also holds between processes of different scoreboards. */
static ballast_problem_t *lock_directory(apr_pool_t *pool, int *directory)
{
    *directory = open_directory();
    int result = -1;
    while (*directory >= 0 && (result = flock(*directory, LOCK_EX)) < 0 && errno == EINTR) {
    }
    ballast_problem_t *problem = result < 0 ? not_stored(pool, errno) : NULL;
    if (problem && *directory >= 0) {
        close(*directory);
    }
    return problem;
}

/* A process that was forked in the meantime shares the lock, so closing would not end it. */
static void unlock_directory(int directory)
{
    flock(directory, LOCK_UN);
    close(directory);
}

static const char *render(apr_pool_t *pool, ballast_board_t *board)
{
    ballast_buffer_t text;
    ballast_sink_t sink = ballast_sink_to_buffer(pool, &text);
    ballast_snapshot_t edits = ballast_snapshot_edits(pool, board, true);
    return ballast_state_write(&sink, &edits) ? text.text : NULL;
}

const ballast_store_t ballast_state_file = {render, lock_directory, replace_file, unlock_directory};

static bool is_needed(void)
{
    bool needed = false;
    for (int i = 0; i < ballast.locals->nelts; i++) {
        needed |= APR_ARRAY_IDX(ballast.locals, i, ballast_local_balancer_t *)->plan.keeping ==
                  BALLAST_KEEP_ON_DISK;
    }
    return needed;
}

void ballast_store_lint(void)
{
    const char *path = ballast_state_dir();
    struct stat info;
    if (!is_needed() || lstat(path, &info) < 0) {
        return;
    }
    if (!S_ISDIR(info.st_mode)) {
        ballast_warn("%s is a link or a file, so edits will be refused. Name a directory with "
                     "BallastStateDir.",
                     path);
    } else if (geteuid() == 0 && info.st_uid != ap_unixd_config.user_id &&
               !(info.st_mode & (S_IWGRP | S_IWOTH))) {
        ballast_warn("%s does not belong to httpd's User %s, so edits will be refused. Change its "
                     "owner, or remove it to have it made.",
                     path, ap_unixd_config.user_name);
    }
}

/* A directory that was there already is the operator's, and may hold other things. */
static int open_or_make_directory(apr_pool_t *pool)
{
    const char *path = ballast_state_dir();
    apr_dir_make_recursive(ap_make_dirstr_parent(pool, path), APR_FPROT_OS_DEFAULT, pool);
    bool made = mkdir(path, 0700) == 0;
    int directory = open_directory();
    if (made && directory >= 0 && geteuid() == 0 &&
        fchown(directory, ap_unixd_config.user_id, ap_unixd_config.group_id) < 0) {
        ap_log_error(APLOG_MARK, APLOG_WARNING, errno, ballast.main_server,
                     "%s cannot be given to httpd's User, so edits will be refused.", path);
    }
    return directory;
}

/* Returns an error or NULL. `*text` stays NULL if there is no file. */
static const char *read_file(apr_pool_t *pool, int directory, char **text, apr_size_t *length)
{
    int file = openat(directory, FILE_NAME, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    apr_status_t status = errno;
    if (file < 0) {
        return status == ENOENT ? NULL : apr_psprintf(pool, "%pm", &status);
    }
    struct stat info;
    if (fstat(file, &info) < 0 || !S_ISREG(info.st_mode) || info.st_size > LARGEST_FILE) {
        close(file);
        return "it is not a regular file of at most 64 MB";
    }
    apr_file_t *wrapped = NULL;
    *length = (apr_size_t)info.st_size;
    *text = apr_pcalloc(pool, *length + 1);
    apr_os_file_put(&wrapped, &file, APR_FOPEN_READ, pool);
    status = *length ? apr_file_read_full(wrapped, *text, *length, NULL) : APR_SUCCESS;
    close(file);
    return status == APR_SUCCESS ? NULL : apr_psprintf(pool, "%pm", &status);
}

static void set_aside(apr_pool_t *pool, int directory, const char *cause)
{
    const char *name = NULL;
    struct stat info;
    for (int number = 1; !name || fstatat(directory, name, &info, AT_SYMLINK_NOFOLLOW) == 0;
         number++) {
        name = apr_psprintf(pool, FILE_NAME ".rejected.%d", number);
    }
    file_is_in_the_way = renameat(directory, FILE_NAME, directory, name) < 0;
    ap_log_error(APLOG_MARK, APLOG_ERR, file_is_in_the_way ? errno : 0, ballast.main_server,
                 "The edits in %s/" FILE_NAME
                 " are not restored: %s. The file %s set aside as %s, and "
                 "the balancers start from the configuration.",
                 ballast_state_dir(), cause, file_is_in_the_way ? "could not be" : "is", name);
}

static void restore(const ballast_plan_t *plan, int directory)
{
    char *text = NULL;
    apr_size_t length = 0;
    apr_array_header_t *saved = NULL;
    const char *error = read_file(plan->pool, directory, &text, &length);
    if (!error && !text) {
        return;
    }
    error = error ? error : ballast_state_read(plan->pool, text, length, &saved);
    const ballast_problem_t *problem =
        error ? NULL
              : ballast_restore(ballast.board, plan, saved, BALLAST_KEEP_ON_DISK,
                                "kept in the state file");
    if (error || problem) {
        set_aside(plan->pool, directory, error ? error : problem->detail);
    }
}

static void warn_of_stock_files(apr_pool_t *pool)
{
    apr_array_header_t *found;
    const char *pattern = ap_runtime_dir_relative(pool, "slotmem-shm-p*.persist");
    if (pattern && apr_match_glob(pattern, &found, pool) == APR_SUCCESS && found->nelts) {
        ap_log_error(
            APLOG_MARK, APLOG_WARNING, 0, ballast.main_server,
            "%d files that mod_proxy_balancer persisted match %s. Their edits are not read: "
            "make them again in the manager, then delete the files.",
            found->nelts, pattern);
    }
}

/* Edits go on without the file, so it must not come back when persistence does. */
static void retire_file(void)
{
    int directory = open_directory();
    if (directory < 0) {
        return;
    }
    if (renameat(directory, FILE_NAME, directory, FILE_NAME ".unused") == 0) {
        ap_log_error(APLOG_MARK, APLOG_NOTICE, 0, ballast.main_server,
                     "No balancer has BalancerPersist On, so %s/" FILE_NAME
                     " is set aside as " FILE_NAME ".unused.",
                     ballast_state_dir());
    }
    close(directory);
}

/* What the file should hold; NULL if it does, or if that is for a newer scoreboard to say. */
static const char *unsaved_text(apr_pool_t *pool, int directory)
{
    ballast_edit_lock(ballast.board);
    const char *wanted = ballast.board->header->superseded ? NULL : render(pool, ballast.board);
    ballast_edit_unlock(ballast.board);
    char *text = NULL;
    apr_size_t length = 0;
    bool same = wanted && !read_file(pool, directory, &text, &length) && text &&
                length == strlen(wanted) && strcmp(text, wanted) == 0;
    return same ? NULL : wanted;
}

void ballast_store_update(void)
{
    apr_pool_t *pool = ballast_pool_create();
    int directory;
    if (!lock_directory(pool, &directory)) {
        const char *text = unsaved_text(pool, directory);
        if (text) {
            replace_file(pool, directory, text);
        }
        unlock_directory(directory);
    }
    apr_pool_destroy(pool);
}

static bool is_up_to_date(apr_pool_t *pool, int directory)
{
    return flock(directory, LOCK_EX | LOCK_NB) == 0 && !unsaved_text(pool, directory);
}

void ballast_store_open(const ballast_plan_t *plan, bool is_reload)
{
    file_is_in_the_way = false;
    warn_of_stock_files(plan->pool);
    if (!is_needed()) {
        retire_file();
        return;
    }
    int directory = open_or_make_directory(plan->pool);
    bool up_to_date = false;
    if (directory >= 0) {
        restore(plan, directory);
        up_to_date = is_up_to_date(plan->pool, directory);
        unlock_directory(directory);
    }

    /* Overrides that the configuration has just beaten must not come back from the old file. */
    if (!up_to_date &&
        (!is_reload || !ballast_detach("ballast-save", ballast_store_update, RELOAD_PATIENCE))) {
        ballast_store_update();
    }
}
