#include "fuzz.h"

#include "core/edit/draft.h"
#include "formats/json.h"
#include "formats/statefile.h"

#include <stdint.h>

#define MEMBERS 3

/* In a pool's block AddressSanitizer cannot tell where one allocation ends. This replaces APR's own
 * function, for APR too, with one malloc each. */
typedef struct block {
    struct block *next;
    max_align_t bytes[];
} block_t;

static block_t *blocks;

void *apr_palloc(apr_pool_t *p, apr_size_t size)
{
    (void)p;
    block_t *block = malloc(sizeof *block + size);
    CHECK(block);
    block->next = blocks;
    blocks = block;
    return block->bytes;
}

static void free_blocks_after(const block_t *last)
{
    while (blocks != last) {
        block_t *next = blocks->next;
        free(blocks);
        blocks = next;
    }
}

static void start_board(void)
{
    ballast_capacity_t capacity = {.balancers = 2, .members = 64, .leases = 4};
    rig.board = rig_board_create(&capacity);
    ballast_board_format(rig.board);
    CHECK(rig_reload());
    rig.roster = &rig.board->rosters[rig.plan.ref.slot];
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
    static apr_pool_t *lasting;
    if (!lasting) {
        rig_start(MEMBERS, &ballast_byrequests);
        lasting = rig.pool;
        for (int i = 0; i < MEMBERS; i++) {
            rig.plan.members[i].url = apr_psprintf(lasting, "http://m%d", i);
        }
    }
    const block_t *last = blocks;
    apr_pool_create(&rig.pool, lasting);
    start_board();
    fuzz((const char *)bytes, length);
    apr_pool_destroy(rig.pool);
    free_blocks_after(last);
    return 0;
}

const char *fuzz_line(const char **bytes, apr_size_t *length)
{
    const char *end = memchr(*bytes, '\n', *length);
    apr_size_t taken = end ? (apr_size_t)(end - *bytes) : *length;
    const char *line = apr_pstrndup(rig.pool, *bytes, taken);
    *bytes += taken + (end != NULL);
    *length -= taken + (end != NULL);
    return line;
}

ballast_balancer_snapshot_t *fuzz_balancer(void)
{
    ballast_balancer_snapshot_t *balancer =
        ballast_snapshot(rig.pool, rig.board, &rig.plan.ref, 1, BALLAST_COPIES).balancers;
    balancer->short_name = balancer->path = "app";
    for (int i = 0; i < balancer->count; i++) {
        balancer->members[i].connection = (ballast_connection_params_t){
            .name = balancer->members[i].url, .scheme = "", .hostname = "", .flushpackets = ""};
    }
    return balancer;
}

static const char *state_file(void)
{
    ballast_buffer_t text;
    ballast_sink_t sink = ballast_sink_to_buffer(rig.pool, &text);
    ballast_edit_lock(rig.board);
    ballast_snapshot_t edits = ballast_snapshot_edits(rig.pool, rig.board, false);
    ballast_edit_unlock(rig.board);
    CHECK(ballast_state_write(&sink, &edits));
    return text.text;
}

void fuzz_submit(const ballast_edit_t *edit, const ballast_problem_t *problem)
{
    const char *before = state_file();
    problem = problem ? problem : ballast_edit_submit(rig.board, edit);
    if (problem) {
        CHECK(*problem->detail && ballast_text_is_printable(problem->detail));
        CHECK(strcmp(before, state_file()) == 0);
    }
}

void fuzz_check_state(void)
{
    json_decref(ballast_json_balancer(rig.pool, fuzz_balancer()));
    json_t *document = ballast_json_members(rig.pool, fuzz_balancer());
    CHECK(json_array_size(document) == (size_t)fuzz_balancer()->count);
    json_decref(document);
    rig_request(NULL, BALLAST_ANSWERED);

    const char *written = state_file();
    apr_array_header_t *saved;
    ballast_plan_t plan = rig_whole_plan();
    start_board();
    CHECK(!ballast_state_read(rig.pool, written, strlen(written), &saved));
    CHECK(!ballast_restore(rig.board, &plan, saved, BALLAST_KEEP_IN_MEMORY, ""));
    CHECK(strcmp(written, state_file()) == 0);
}
