# Countersign, Git and OpenTofu, for GitLab CI. The context is a folder of released binaries:
#   docker build --file Dockerfile FOLDER
FROM debian:13-slim AS base
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git openssh-client \
    && rm -rf /var/lib/apt/lists/*

FROM base AS programs
ARG TARGETARCH
ARG TOFU_VERSION=1.11.5
ARG TOFU_RELEASES=https://github.com/opentofu/opentofu/releases/download
RUN apt-get update && apt-get install --yes --no-install-recommends curl unzip
WORKDIR /downloads
# The checksums are those in src/workspace/tofu/install.rs. For another version, pass its own.
ARG TOFU_SHA256_amd64=901121681e751574d739de5208cad059eddf9bd739b575745cf9e3c961b28a13
ARG TOFU_SHA256_arm64=1b79f8fe3cbf7ac0540507bb6bd0ecab1675c78393bbf492867eaabb79840eec
RUN archive="tofu_${TOFU_VERSION}_linux_${TARGETARCH}.zip" \
    && curl --fail --silent --show-error --location --proto '=https' --remote-name \
        "$TOFU_RELEASES/v$TOFU_VERSION/$archive" \
    && echo "$(printenv "TOFU_SHA256_$TARGETARCH")  $archive" | sha256sum --check \
    && unzip "$archive" tofu -d /programs
COPY countersign-*-linux-musl ./
RUN install -m 755 "countersign-$(uname -m)-unknown-linux-musl" /programs/countersign

# No entry point and no other user: GitLab's runner starts a shell, in a checkout that root owns.
FROM base
COPY --from=programs /programs/ /usr/local/bin/
RUN countersign --version && tofu version && git --version
