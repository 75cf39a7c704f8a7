# From the repository's root: docker build --file deploy/Dockerfile --tag warren:0.1.0 .

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package warrenmq \
    && deploy/container/gather target/release/warren /image \
    && mkdir /empty

FROM scratch
COPY --from=build /image /
# A new named volume takes its owner from this folder.
COPY --from=build --chown=10001:10001 /empty /var/lib/warren
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
ENV PATH=/usr/bin \
    WARREN_BIND=0.0.0.0 \
    WARREN_DATA_DIR=/var/lib/warren
VOLUME /var/lib/warren
EXPOSE 1883 5672 15672 15674 15675 61613
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m --retries=3 CMD ["warren", "health"]
ENTRYPOINT ["warren"]
CMD ["serve"]
