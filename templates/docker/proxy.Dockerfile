# The sandbox's only way out. nginx adds a hidden API key.
FROM debian:bookworm-slim

RUN if ! command -v squid || ! command -v socat || ! command -v nginx; then \
        apt-get update \
        && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ca-certificates nginx socat squid \
        && rm -rf /var/lib/apt/lists/*; \
    fi
