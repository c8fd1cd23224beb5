# From the root of the repository: docker build -f deploy/Dockerfile -t roundel .

# Needs Rust, a C compiler and make.
ARG BUILD_IMAGE=rust:1.95-bookworm
# Needs libgcc and a glibc no older than the builder's. It needs no shell.
ARG RUNTIME_IMAGE=gcr.io/distroless/cc-debian12

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
RUN CARGO_PROFILE_RELEASE_STRIP=symbols cargo build --release --locked \
    && mkdir -p /folders/var/lib/roundel /folders/etc/roundel

FROM ${RUNTIME_IMAGE}
COPY --from=build /src/target/release/roundel /usr/local/bin/roundel
COPY --from=build /src/LICENSE-* /usr/share/doc/roundel/
# A new volume takes its owner from the folder that it covers.
COPY --from=build --chown=65532:65532 /folders/var/lib/roundel /var/lib/roundel
COPY --from=build --chown=65532:65532 /folders/etc/roundel /etc/roundel
USER 65532:65532

# Loopback is of no use in a container. The node still needs --users-file or --allow-anonymous.
ENV ROUNDEL_DATA_DIR=/var/lib/roundel/data \
    ROUNDEL_LISTEN=0.0.0.0:11211 \
    ROUNDEL_PEER_LISTEN=0.0.0.0:7211 \
    ROUNDEL_ADMIN_LISTEN=0.0.0.0:7211
EXPOSE 11211/tcp 7211/udp 7211/tcp
HEALTHCHECK --interval=5s --start-period=5m CMD ["roundel", "ready"]
ENTRYPOINT ["roundel"]
CMD ["serve"]
