AC_INIT([mod_ballast], [1.0.0])
AC_CONFIG_SRCDIR([include/ballast_lbmethod.h])
AC_PROG_CC

AC_ARG_WITH([apxs],
    [AS_HELP_STRING([--with-apxs=PATH], [the apxs of the httpd to build for])],
    [APXS=$withval])
AS_CASE([$APXS], [yes | no], [APXS=])
AS_IF([test -z "$APXS"],
    [AC_PATH_PROGS([APXS], [apxs apxs2], [], [$PATH:/usr/sbin:/usr/local/apache2/bin])])
AS_IF([! "$APXS" -q INCLUDEDIR >/dev/null 2>&1],
    [AC_MSG_ERROR([no working apxs. Install apache2-dev, or pass --with-apxs=PATH.])])

AC_SUBST([HTTPD_INCLUDEDIR], [$("$APXS" -q INCLUDEDIR)])
AC_SUBST([HTTPD_MODULEDIR], [$("$APXS" -q LIBEXECDIR)])
AC_SUBST([HTTPD], [$("$APXS" -q SBINDIR)/$("$APXS" -q TARGET)])
apr_config=$("$APXS" -q APR_CONFIG)
apu_config=$("$APXS" -q APU_CONFIG)
AC_SUBST([APR_CPPFLAGS], ["$("$apr_config" --cppflags --includes) $("$apu_config" --includes)"])
AC_SUBST([APR_LIBS], ["$("$apu_config" --link-ld) $("$apr_config" --link-ld)"])

dnl Distributions backport, so these look at mod_proxy's header and not at httpd's version.
given_cppflags=$CPPFLAGS
CPPFLAGS="$CPPFLAGS $APR_CPPFLAGS -I$HTTPD_INCLUDEDIR"
m4_define([PROXY_H], [[#include <mod_proxy.h>]])
AC_CHECK_DECL([ap_proxy_define_worker_ex], [],
    [AC_MSG_ERROR([this mod_proxy is too old. Use httpd 2.4.52 or later, or pass --with-apxs=PATH.])],
    [PROXY_H])
AC_SUBST([PROXY_FEATURES], [])
m4_define([PROXY_HAS], [PROXY_FEATURES="$PROXY_FEATURES -DHAVE_PROXY_$1"])
AC_CHECK_MEMBER([proxy_worker_shared.name_ex], [PROXY_HAS([NAME_EX])], [], [PROXY_H])
AC_CHECK_MEMBER([struct proxy_remote.creds], [PROXY_HAS([CREDS])], [], [PROXY_H])
AC_CHECK_DECL([ap_proxy_determine_address], [PROXY_HAS([ADDRESSES])], [], [PROXY_H])
CPPFLAGS=$given_cppflags

PKG_CHECK_MODULES([XML], [libxml-2.0])
PKG_CHECK_MODULES([JSON], [jansson >= 2.11])
PKG_CHECK_MODULES([H2], [libnghttp2 >= 1.30])
PKG_CHECK_MODULES([DNS], [libcares >= 1.13])
PKG_CHECK_MODULES([SSL], [openssl >= 1.1.1])
PKG_CHECK_MODULES([CURL], [libcurl >= 7.71])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
