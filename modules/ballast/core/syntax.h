/* The syntax of the settings that are text. Each of these is a field's `tidy`: it says whether the
 * text is allowed, and may rewrite it in place to its usual spelling. */
#ifndef BALLAST_SYNTAX_H
#define BALLAST_SYNTAX_H

#include <stdbool.h>

bool ballast_tidy_upper(char *text);
bool ballast_tidy_uri(char *text);
bool ballast_tidy_probe(char *text);
bool ballast_tidy_cookie_name(char *text);
bool ballast_tidy_same_site(char *text);
bool ballast_tidy_separator(char *text);
bool ballast_tidy_session_names(char *text);
bool ballast_tidy_statuses(char *text);
bool ballast_tidy_failures(char *text);
bool ballast_tidy_host(char *text);
bool ballast_tidy_scheme(char *text);
bool ballast_tidy_ranges(char *text);
bool ballast_tidy_ranges_or_none(char *text);

/* Whether tidied ranges, such as "200-299,404", include the status. */
bool ballast_ranges_include(const char *ranges, int status);

#endif
