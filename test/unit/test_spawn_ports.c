/* The ports of processes that bind for themselves. */
#include "check.h"
#include "spawn/listener.h"

TEST(places_whose_processes_have_not_bound_yet_never_share_a_port)
{
    static bool given[APR_UINT16_MAX + 1];
    ballast_program_t program = {.scheme = "http", .handover = BALLAST_OWN_PORT};
    ballast_yard_t *yard = ballast_yard_create();
    for (int i = 0; i < 1000; i++) {
        ballast_place_t *place = ballast_yard_claim(yard);
        assert_true(ballast_listener_name(yard, place, &program, ""));
        assert_false(given[place->port]);
        given[place->port] = true;
        place->phase = BALLAST_STARTING;
    }
}

RUN_TESTS(cmocka_unit_test(places_whose_processes_have_not_bound_yet_never_share_a_port))
