# mod_ballast on the official httpd image. This file has not been run: see docs/platforms.md.
#   docker build -f build/Dockerfile -t mod_ballast .
#   docker run -p 8080:80 -v "$PWD/site.conf:/usr/local/apache2/conf/sites/site.conf:ro" mod_ballast
ARG HTTPD=httpd:2.4

FROM ${HTTPD} AS build
RUN apt-get update && apt-get install -y --no-install-recommends \
        autoconf automake gcc libc6-dev make perl pkg-config libapr1-dev libaprutil1-dev \
        libc-ares-dev libcurl4-openssl-dev libjansson-dev libnghttp2-dev libssl-dev libxml2-dev
COPY . /src
WORKDIR /src
RUN build/buildconf && ./configure --with-apxs=/usr/local/apache2/bin/apxs && \
    make -j"$(nproc)" && make install DESTDIR=/staged

# The image has the other libraries, for httpd's own modules.
FROM ${HTTPD}
RUN apt-get update && apt-get install -y --no-install-recommends libc-ares2 && \
    rm -rf /var/lib/apt/lists/*
COPY --from=build /staged/usr/local/apache2/ /usr/local/apache2/
COPY --from=build /staged/usr/local/bin/ /usr/local/bin/
RUN mkdir conf/sites && printf '%s\n' \
        'LoadModule proxy_module modules/mod_proxy.so' \
        'LoadModule proxy_http_module modules/mod_proxy_http.so' \
        'LoadModule ballast_module modules/mod_ballast.so' \
        'BallastStateDir /usr/local/apache2/ballast' \
        'IncludeOptional conf/sites/*.conf' >>conf/httpd.conf && \
    httpd -t
