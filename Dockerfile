FROM rust:1.95-bookworm AS build
WORKDIR /varve
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
# ssh fetches git+ssh remotes, and needs its user to have a name. ssh-keygen and gpgv verify signed commits.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates gpgv openssh-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --user-group --no-create-home --home-dir /tmp varve
COPY --from=build /varve/target/release/varve /usr/local/bin/varve
USER 65532:65532
ENTRYPOINT ["varve"]
