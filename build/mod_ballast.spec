# For Fedora and its relatives. rpmlint finds no error in this file, but no
# package has been built from it.
# Put the tarball of "make dist" into rpmbuild's SOURCES folder, then: rpmbuild -bb mod_ballast.spec
Name:           mod_ballast
Version:        1.0.0
Release:        1%{?dist}
Summary:        Load balancer for Apache httpd that replaces mod_proxy_balancer
License:        Apache-2.0 AND MIT
Group:          System Environment/Daemons
Source0:        %{name}-%{version}.tar.gz

BuildRequires:  gcc
BuildRequires:  make
BuildRequires:  httpd-devel >= 2.4.52
BuildRequires:  pkgconfig(jansson)
BuildRequires:  pkgconfig(libcares)
BuildRequires:  pkgconfig(libcurl)
BuildRequires:  pkgconfig(libnghttp2)
BuildRequires:  pkgconfig(libxml-2.0)
BuildRequires:  pkgconfig(openssl)
Requires:       httpd-mmn = %{_httpd_mmn}

%description
mod_ballast takes mod_proxy_balancer's configuration and scripts as they are,
and adds safe retries, health probes, overload protection, edits that survive
reloads, a JSON API, Prometheus metrics and a dashboard. Installing the package
does not enable the module.

%prep
%autosetup

%build
%configure --with-apxs=%{_httpd_apxs}
%make_build

%install
%make_install
install -d -m 700 %{buildroot}%{_sharedstatedir}/httpd/ballast
install -d %{buildroot}%{_httpd_modconfdir}
cat >%{buildroot}%{_httpd_modconfdir}/10-ballast.conf <<'END'
# To enable it, take the # from these two lines. In 00-proxy.conf and 00-lb*.conf, put
# one before the lines of proxy_balancer_module and of the lbmethod modules.
#LoadModule ballast_module modules/mod_ballast.so
#BallastStateDir /var/lib/httpd/ballast
END

%check
out/ballastctl --version

%files
%license LICENSE NOTICE htdocs/vendor/uPlot.LICENSE
%doc README.md docs conf/examples
%config(noreplace) %{_httpd_modconfdir}/10-ballast.conf
%{_httpd_moddir}/mod_ballast.so
%{_includedir}/httpd/ballast_lbmethod.h
%{_bindir}/ballastctl
%{_mandir}/man1/ballastctl.1*
%{_datadir}/bash-completion/completions/ballastctl
%attr(0700,apache,apache) %dir %{_sharedstatedir}/httpd/ballast

%changelog
* Tue Dec 29 2026 The mod_ballast authors <mod_ballast@example.org> - 1.0.0-1
- Package of mod_ballast 1.0.0.
