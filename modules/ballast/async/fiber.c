/* The fortified longjmp() refuses to go to another stack. */
#undef _FORTIFY_SOURCE

#include "async/fiber.h"

#include <pthread.h>
#include <setjmp.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define FOR_ASAN(statement) statement
#else
#define FOR_ASAN(statement)
#endif

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define FOR_TSAN(statement) statement
#else
#define FOR_TSAN(statement)
#endif

#define UNSANITIZED __attribute__((no_sanitize_address, noinline))

#define MOST_SPARE 128
#define GUARD_SIZE ((size_t)64 * 1024)

/* It stands at the top of its own mapping, above its stack. Only the first switch to it uses
 * ucontext, which makes a system call each time. */
struct ballast_fiber {
    sigjmp_buf own;
    sigjmp_buf *caller;
    bool has_begun;
    void (*run)(void *context); /* NULL once it has ended */
    void *context;
    void *locals[BALLAST_FIBER_LOCALS];
    char *mapping;
    ballast_fiber_t *next; /* among the spare ones */

    /* The sanitizers must be told of each switch. */
    const void *caller_stack;
    size_t caller_stack_size;
    void *traced, *traced_caller;
};

static size_t mapping_size = (size_t)1024 * 1024;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static ballast_fiber_t *spare;
static int spare_count;

static _Thread_local ballast_fiber_t *running;
static _Thread_local void *thread_locals[BALLAST_FIBER_LOCALS];

static size_t page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

static char *stack_of(const ballast_fiber_t *fiber)
{
    return fiber->mapping + GUARD_SIZE;
}

static size_t stack_size_of(const ballast_fiber_t *fiber)
{
    return (size_t)((const char *)fiber - stack_of(fiber));
}

void ballast_fiber_set_stack_size(size_t size)
{
    mapping_size = (size + GUARD_SIZE + page_size() - 1) / page_size() * page_size();
}

static void leave(ballast_fiber_t *fiber)
{
    FOR_ASAN(void *saved);
    FOR_ASAN(__sanitizer_start_switch_fiber(&saved, fiber->caller_stack, fiber->caller_stack_size));
    sigjmp_buf *caller = fiber->caller;
    if (!sigsetjmp(fiber->own, 0)) {
        FOR_TSAN(__tsan_switch_to_fiber(fiber->traced_caller, 0));
        siglongjmp(*caller, 1);
    }
    FOR_ASAN(
        __sanitizer_finish_switch_fiber(saved, &fiber->caller_stack, &fiber->caller_stack_size));
}

/* A spare fiber is paused in here, so using it again takes no system call. */
static void enter(void)
{
    ballast_fiber_t *fiber = running;
    FOR_ASAN(
        __sanitizer_finish_switch_fiber(NULL, &fiber->caller_stack, &fiber->caller_stack_size));
    for (;;) {
        fiber->run(fiber->context);
        fiber->run = NULL;
        leave(fiber);
    }
}

/* Its frame is abandoned, so AddressSanitizer must leave no marks in it. */
static UNSANITIZED void begin(ballast_fiber_t *fiber)
{
    ucontext_t context;
    fiber->has_begun = true;
    getcontext(&context);
    context.uc_link = NULL;
    context.uc_stack = (stack_t){.ss_sp = stack_of(fiber), .ss_size = stack_size_of(fiber)};
    makecontext(&context, enter, 0);
    FOR_TSAN(__tsan_switch_to_fiber(fiber->traced, 0));
    setcontext(&context);
}

/* Returns when the fiber leaves. */
static void switch_to(ballast_fiber_t *fiber)
{
    sigjmp_buf caller;
    fiber->caller = &caller;
    if (sigsetjmp(caller, 0)) {
        fiber->caller = NULL;
        return;
    }
    if (!fiber->has_begun) {
        begin(fiber);
    }
    FOR_TSAN(__tsan_switch_to_fiber(fiber->traced, 0));
    siglongjmp(fiber->own, 1);
}

static ballast_fiber_t *map_fiber(void)
{
    char *mapping = mmap(NULL, mapping_size, PROT_NONE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (mapping == MAP_FAILED) {
        return NULL;
    }
    if (mprotect(mapping + GUARD_SIZE, mapping_size - GUARD_SIZE, PROT_READ | PROT_WRITE) != 0) {
        munmap(mapping, mapping_size);
        return NULL;
    }
    ballast_fiber_t *fiber = (ballast_fiber_t *)(mapping + mapping_size) - 1;
    fiber->mapping = mapping;
    FOR_TSAN(fiber->traced = __tsan_create_fiber(0));
    return fiber;
}

ballast_fiber_t *ballast_fiber_create(void (*run)(void *context), void *context)
{
    pthread_mutex_lock(&mutex);
    ballast_fiber_t *fiber = spare;
    if (fiber) {
        spare = fiber->next;
        spare_count--;
    }
    pthread_mutex_unlock(&mutex);
    if (fiber || (fiber = map_fiber())) {
        fiber->run = run;
        fiber->context = context;
        memset(fiber->locals, 0, sizeof fiber->locals);
    }
    return fiber;
}

static void retire(ballast_fiber_t *fiber)
{
    pthread_mutex_lock(&mutex);
    bool is_kept = spare_count < MOST_SPARE;
    if (is_kept) {
        fiber->next = spare;
        spare = fiber;
        spare_count++;
    }
    pthread_mutex_unlock(&mutex);
    if (!is_kept) {
        FOR_TSAN(__tsan_destroy_fiber(fiber->traced));
        FOR_ASAN(__asan_unpoison_memory_region(fiber->mapping, mapping_size));
        munmap(fiber->mapping, mapping_size);
    }
}

bool ballast_fiber_resume(ballast_fiber_t *fiber)
{
    running = fiber;
    FOR_ASAN(void *saved);
    FOR_ASAN(__sanitizer_start_switch_fiber(&saved, stack_of(fiber), stack_size_of(fiber)));
    FOR_TSAN(fiber->traced_caller = __tsan_get_current_fiber());
    switch_to(fiber);
    FOR_ASAN(__sanitizer_finish_switch_fiber(saved, NULL, NULL));
    running = NULL;
    if (fiber->run) {
        return false;
    }
    retire(fiber);
    return true;
}

void ballast_fiber_pause(void)
{
    leave(running);
}

void ballast_fiber_trim(void)
{
    enum { FOR_THE_CALL = 512 };
    char *stack = stack_of(running);
    size_t unused = (size_t)((char *)__builtin_frame_address(0) - FOR_THE_CALL - stack);
    madvise(stack, unused / page_size() * page_size(), MADV_DONTNEED);
}

void **ballast_fiber_local(ballast_fiber_local_t which)
{
    return running ? &running->locals[which] : &thread_locals[which];
}
