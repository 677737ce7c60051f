# Adds an agent whose npm package carries a native program, so the image itself needs no Node.
ARG BASE
# npm picks the program for the C library that it runs on, which therefore has to be the base's.
ARG NODE=node:22-bookworm-slim

FROM $NODE AS download
ARG PACKAGE
ARG PROGRAM
# Codex's command is a Node script. Its native program is under vendor/, and needs the helpers that lie beside it.
RUN npm install --global --prefix /tmp/npm --no-audit --no-fund "$PACKAGE" \
    && mkdir -p /agent/bin /agent/lib \
    && native=$(find /tmp/npm -path "*/vendor/*/bin/$PROGRAM") \
    && if [ -n "$native" ]; then \
        mv "${native%/bin/*}" "/agent/lib/$PROGRAM" && ln -s "/usr/local/lib/$PROGRAM/bin/$PROGRAM" /agent/bin/; \
    else cp -L "/tmp/npm/bin/$PROGRAM" /agent/bin/; fi \
    && rm -rf /tmp/npm /root/.npm

FROM $BASE
COPY --from=download /agent/ /usr/local/
